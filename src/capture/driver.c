#include "capture/recorder.h"

#include "capture/cupti/cupti.h"
#include "capture/driver.h"
#include "capture/got.h"

#include <execinfo.h>
#include <pthread.h>

/* From a callback out through CUPTI, the driver and the runtime to their caller. */
enum { NATIVE_FRAMES = 32 };

static const enum pool pools[] = {
    [DRIVER_ADDRESS] = POOL_DRIVER,
    [DRIVER_HANDLE] = POOL_DRIVER_HANDLES,
    [DRIVER_PINNED] = POOL_PINNED,
};

/* Set while no callbacks come. */
static struct address_range allocator_code;
static bool segments_are_tensors;

/* The allocator reaches the driver in several ways, some through pointers that cannot be hooked,
 * so the native stack is asked. Driver allocations are rare and slow enough for that. */
static bool called_by_allocator(void) {
    void *frames[NATIVE_FRAMES];
    for (int i = backtrace(frames, NATIVE_FRAMES); i-- > 0;)
        if ((uintptr_t)frames[i] >= allocator_code.start &&
            (uintptr_t)frames[i] < allocator_code.end)
            return true;
    return false;
}

static void allocated(enum driver_memory kind, int device, uint64_t key, uint64_t bytes) {
    if (kind == DRIVER_PINNED) {
        recorder_allocated(POOL_PINNED, 0, key, bytes);
    } else if (!called_by_allocator()) {
        recorder_allocated(pools[kind], device, key, bytes);
    } else {
        recorder_reserved(pools[kind], device, key, bytes);
        if (segments_are_tensors)
            recorder_allocated(POOL_CUDA_TENSORS, device, key, bytes);
    }
}

static void freed(enum driver_memory kind, uint64_t key) {
    if (segments_are_tensors && kind == DRIVER_ADDRESS)
        recorder_freed(POOL_CUDA_TENSORS, key);
    recorder_freed(pools[kind], key);
}

static __attribute__((constructor)) void watch_forks(void) {
    pthread_atfork(NULL, NULL, cupti_abandon_in_child);
}

const char *driver_start(struct driver_options options) {
    static const struct driver_sink sink = {allocated, freed, recorder_launched,
                                            recorder_kernel_ran};
    allocator_code = got_find_code("libc10_cuda.so");
    segments_are_tensors = options.uncached;
    called_by_allocator(); /* the first backtrace loads a library, which no callback should do */
    return (options.beside_profiler ? cupti_start_yielded : cupti_start)(options.cuda_major, &sink,
                                                                         options.kernels);
}
