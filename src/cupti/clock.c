#include "cupti/clock.h"

#include "cupti/library.h"

#include <time.h>

enum {
    SECOND_NS = 1000000000,
    SPIN_NS = 300000,
    ATTEMPTS = 5,
    /* GPU times are interpolated, so they can stray a little. */
    SLACK_NS = SECOND_NS,
};

static uint64_t monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return ((uint64_t)now.tv_sec * SECOND_NS) + (uint64_t)now.tv_nsec;
}

/* Keeps the quickest attempt, because the thread may be preempted between the two clocks. */
static bool read_both(struct cupti_clock *now) {
    uint64_t quickest = 0;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        uint64_t ticks = 0, before = monotonic_ns();
        if (cupti_library.get_timestamp(&ticks) != ABI_CUPTI_SUCCESS)
            return false;
        uint64_t took = monotonic_ns() - before;
        if (attempt == 0 || took < quickest) {
            quickest = took;
            *now = (struct cupti_clock){.ticks = ticks, .ns = before + (took / 2)};
        }
    }
    return true;
}

static bool agree(double rate, double other) {
    return rate > other * 0.99 && rate < other * 1.01;
}

/* A clock that counts nanoseconds gets no measuring error. 0 if it has not advanced. */
static double rate_between(const struct cupti_clock *earlier, const struct cupti_clock *now) {
    if (now->ticks <= earlier->ticks)
        return 0;
    double rate = (double)(now->ns - earlier->ns) / (double)(now->ticks - earlier->ticks);
    return agree(rate, 1) ? 1 : rate;
}

bool cupti_clock_measure(struct cupti_clock *now) {
    struct cupti_clock first;
    if (!read_both(&first))
        return false;
    while (monotonic_ns() < first.ns + SPIN_NS) {
    }
    if (!read_both(now))
        return false;
    now->ns_per_tick = rate_between(&first, now);
    return now->ns_per_tick > 0;
}

bool cupti_clock_update(const struct cupti_clock *earlier, struct cupti_clock *now) {
    if (!read_both(now))
        return false;
    now->ns_per_tick = rate_between(earlier, now);
    return agree(now->ns_per_tick, earlier->ns_per_tick) || cupti_clock_measure(now);
}

bool cupti_clock_convert(const struct cupti_clock *earlier, const struct cupti_clock *now,
                         struct cupti_span *span) {
    if (span->start == 0 || span->end < span->start)
        return false;
    /* Relative to now, where a double is exact and the error of the rate is least. */
    double start = (double)(int64_t)(span->start - now->ticks) * now->ns_per_tick;
    double length = (double)(span->end - span->start) * now->ns_per_tick;
    uint64_t earliest = earlier->ns > SLACK_NS ? earlier->ns - SLACK_NS : 0;
    if (start < -(double)(now->ns - earliest) || start + length > SLACK_NS)
        return false;
    span->start = now->ns + (uint64_t)(int64_t)start;
    span->end = span->start + (uint64_t)length;
    return true;
}
