// Interposes `pthread_create` as crash reporters and profilers do: each new thread allocates, and sets a key and a
// thread-local, before its start routine runs.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

struct start {
    void *(*routine)(void *);
    void *argument;
};

static pthread_key_t key;
static __thread __attribute__((tls_model("initial-exec"))) struct start *thread_start;

__attribute__((constructor)) static void create_key(void) {
    pthread_key_create(&key, free);
}

static void *run_thread(void *start) {
    thread_start = start;
    pthread_setspecific(key, start);
    free(malloc(100));
    return thread_start->routine(thread_start->argument);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*routine)(void *), void *argument) {
    __typeof__(pthread_create) *next = dlsym(RTLD_NEXT, "pthread_create");
    struct start *start = malloc(sizeof *start);
    *start = (struct start){routine, argument};
    return next(thread, attributes, run_thread, start);
}

int has_thread_state(void) {
    return thread_start || pthread_getspecific(key);
}
