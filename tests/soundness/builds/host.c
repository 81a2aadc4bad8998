// Loads the library that its argument names, and calls its `check`.

#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments) {
    void *library = count == 2 ? dlopen(arguments[1], RTLD_NOW) : NULL;
    void (*check)(void) = library ? dlsym(library, "check") : NULL;
    if (!check) {
        fprintf(stderr, "usage: host LIBRARY (%s)\n", dlerror());
        return 2;
    }
    check();
    return 0;
}
