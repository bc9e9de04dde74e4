#include "capture/recorder.h"

#include "capture/cupti.h"
#include "capture/driver.h"

#include <pthread.h>

static const enum pool pools[] = {
    [DRIVER_ADDRESS] = POOL_DRIVER,
    [DRIVER_HANDLE] = POOL_DRIVER_HANDLES,
    [DRIVER_PINNED] = POOL_PINNED,
};

static void allocated(enum driver_memory kind, int device, uint64_t key, uint64_t bytes) {
    recorder_allocated(pools[kind], kind == DRIVER_PINNED ? 0 : device, key, bytes);
}

static void freed(enum driver_memory kind, uint64_t key) {
    recorder_freed(pools[kind], key);
}

static __attribute__((constructor)) void watch_forks(void) {
    pthread_atfork(NULL, NULL, cupti_abandon_in_child);
}

const char *driver_start(int cuda_major) {
    static const struct driver_sink sink = {allocated, freed, recorder_launched};
    return cupti_start(cuda_major, &sink);
}

void driver_stop(void) {
    cupti_stop();
}
