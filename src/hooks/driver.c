#include "recorder/recorder.h"

#include "hooks/adopted_segments.h"
#include "hooks/cuda_allocator.h"
#include "hooks/driver.h"
#include "hooks/got.h"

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

/* The allocator also serves requests for bare memory, which are not hooked. So for all that is not
 * a tensor the native stack is asked: those calls are rare and slow enough. */
static bool called_by_allocator(void) {
    if (cuda_allocator_is_running())
        return true;
    void *frames[NATIVE_FRAMES];
    for (int i = backtrace(frames, NATIVE_FRAMES); i-- > 0;)
        if ((uintptr_t)frames[i] >= allocator_code.start &&
            (uintptr_t)frames[i] < allocator_code.end)
            return true;
    return false;
}

static void allocated(enum driver_memory kind, int device, uint64_t key, uint64_t bytes) {
    if (kind == DRIVER_PINNED)
        recorder_allocated(POOL_PINNED, 0, key, bytes);
    else if (called_by_allocator())
        recorder_reserved(pools[kind], device, key, bytes);
    else
        recorder_allocated(pools[kind], device, key, bytes);
}

static void freed(enum driver_memory kind, uint64_t key) {
    if (kind == DRIVER_ADDRESS)
        adopted_segment_freed(key);
    recorder_freed(pools[kind], key);
}

/* A pass through a loop may be set-up, so it does not count. */
static void read_training_steps(const struct state *state, void *steps) {
    size_t count = state->history.samples.count;
    const struct step *last = count ? &state->history.samples.at[count - 1].step : NULL;
    *(uint64_t *)steps = last && last->kind != STEP_LOOP ? last->number : 0;
}

static uint64_t training_steps(void) {
    uint64_t steps = 0;
    recorder_read(read_training_steps, &steps);
    return steps;
}

static __attribute__((constructor)) void watch_forks(void) {
    pthread_atfork(NULL, NULL, cupti_abandon_in_child);
}

const char *driver_start(int cuda_major, bool launches, enum cupti_records records) {
    static const struct driver_sink sink = {
        allocated,           freed,         adopted_range_unmapped, recorder_launched,
        recorder_kernel_ran, training_steps};
    allocator_code = got_find_code("libc10_cuda.so");
    called_by_allocator(); /* the first backtrace loads a library, which no callback should do */
    return cupti_start(cuda_major, &sink, launches, records);
}
