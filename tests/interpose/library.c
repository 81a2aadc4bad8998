// A shared library that waits through libc.

#include <linux/futex.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int word;

void wait_for_word(void) {
    usleep(1000);
    while (__atomic_load_n(&word, __ATOMIC_SEQ_CST) == 0) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, NULL);
}

void set_word(void) {
    __atomic_store_n(&word, 1, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1 << 30);
}

__attribute__((constructor, destructor)) static void sleep_under_loader_lock(void) { usleep(1000); }

static void *sleep_indefinitely(void *argument) {
    for (;;) sleep(3600);
}

// Returns whether a thread in `sleep` could be cancelled.
int cancel_sleeping_thread(void) {
    pthread_t thread;
    void *result = NULL;
    pthread_create(&thread, NULL, sleep_indefinitely, NULL);
    usleep(10000);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    return result == PTHREAD_CANCELED;
}

// Returns the status of a child that shares the caller's stack and thread-locals.
int sleep_in_vfork_child(void) {
    int status = -1;
    pid_t child = vfork();
    if (child == 0) _exit(usleep(1000));
    waitpid(child, &status, 0);
    return status;
}

#ifdef REPLACE_MALLOC
void *__libc_malloc(size_t size);

// The loader calls this before any constructor has run.
void *malloc(size_t size) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    if (size == 12345) usleep(1000);
    return __libc_malloc(size);
}

__attribute__((constructor)) static void allocate_early(void) { void *volatile block = malloc(1); }
#endif
