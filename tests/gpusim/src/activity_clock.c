/* CUPTI's clock, which any tool can replace for the whole process. Any thread, no lock. */
#include "sim.h"

#include <stdatomic.h>
#include <time.h>

static uint64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static uint64_t real_time(void) {
    return read_clock(CLOCK_REALTIME);
}

static _Atomic(CUpti_TimestampCallbackFunc) source = real_time;
static _Atomic double ticks_per_ns = 1;

uint64_t cupti_now(void) {
    return source();
}

uint64_t cupti_ticks(uint64_t nanoseconds) {
    return nanoseconds * ticks_per_ns;
}

CUptiResult cuptiGetTimestamp(uint64_t *ticks) {
    CUPTI_ENTRY(0);
    if (!ticks)
        return CUPTI_ERROR_INVALID_PARAMETER;
    *ticks = cupti_now();
    return CUPTI_SUCCESS;
}

/* Reads again if the thread was preempted between the two clocks. */
static uint64_t read_both(CUpti_TimestampCallbackFunc callback, uint64_t *nanoseconds) {
    for (uint64_t allowed = 1000;; allowed *= 2) {
        *nanoseconds = read_clock(CLOCK_MONOTONIC);
        uint64_t ticks = callback();
        if (read_clock(CLOCK_MONOTONIC) - *nanoseconds < allowed)
            return ticks;
    }
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc callback) {
    forbid_after_fork();
    if (!callback)
        return CUPTI_ERROR_INVALID_PARAMETER;
    uint64_t first_ns, last_ns, first = read_both(callback, &first_ns);
    nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
    uint64_t last = read_both(callback, &last_ns);
    ticks_per_ns = (double)(last - first) / (last_ns - first_ns);
    source = callback;
    return CUPTI_SUCCESS;
}
