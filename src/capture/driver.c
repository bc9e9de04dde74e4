#include "capture/recorder.h"

#include "capture/cupti/cupti.h"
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

static uint32_t launched(int device, const char *name) {
    recorder_launched(device, name);
    return UINT32_MAX;
}

/* The trace has no place for GPU times yet. */
static void kernel_ran(uint32_t token, const char *name, int device, uint32_t stream,
                       uint64_t start_ns, uint64_t end_ns) {
    (void)token, (void)name, (void)device, (void)stream, (void)start_ns, (void)end_ns;
}

static __attribute__((constructor)) void watch_forks(void) {
    pthread_atfork(NULL, NULL, cupti_abandon_in_child);
}

const char *driver_start(int cuda_major) {
    static const struct driver_sink sink = {allocated, freed, launched, kernel_ran};
    return cupti_start(cuda_major, &sink, true);
}

void driver_stop(void) {
    cupti_stop();
}
