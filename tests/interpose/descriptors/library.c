// Compiled with _FORTIFY_SOURCE. The lengths are not constants, so each call becomes its checked variant.
#define _GNU_SOURCE
#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#ifndef REPLACE_RESOLVER
long wait_for_input(int kind, int fd, size_t count) {
    char byte[1];
    struct pollfd request[1] = {{fd, POLLIN, 0}};
    switch (kind) {
    case 0: return read(fd, byte, count);
    case 1: return recv(fd, byte, count, 0);
    case 2: return recvfrom(fd, byte, count, 0, 0, 0);
    case 3: return poll(request, count, -1);
    default: return ppoll(request, count, 0, 0);
    }
}
#else
#include <stdatomic.h>
#include <stdlib.h>

atomic_int lookup_count;

// Waits for the end of the pipe whose descriptor follows "fd" in `host`, and fails.
int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints, struct addrinfo **addresses) {
    char byte;
    lookup_count++;
    errno = read(atoi(host + 2), &byte, 1) == 0 ? EDOM : EIO;
    return EAI_SYSTEM;
}
#endif
