/* The driver's lock, and how the simulator complains. */
#include "sim.h"

#include <pthread.h>
#include <stdio.h>

static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;

void lock_driver(void) {
    pthread_mutex_lock(&driver_lock);
}

void unlock_driver(void) {
    pthread_mutex_unlock(&driver_lock);
}

__attribute__((constructor)) static void keep_lock_usable_after_fork(void) {
    pthread_atfork(lock_driver, unlock_driver, unlock_driver);
}

_Noreturn void die(const char *message) {
    fprintf(stderr, "gpusim: %s\n", message);
    abort();
}

void *must_allocate(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory)
        die("the host is out of memory");
    return memory;
}

/* The body of every function that is not simulated; see facades.py. */
int gpusim_refuse(const char *name, int status) {
    fprintf(stderr, "gpusim: %s is not simulated\n", name);
    return status;
}
