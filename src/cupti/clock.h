/* From CUPTI's clock to CLOCK_MONOTONIC. CUPTI's is CLOCK_REALTIME, which can be set, until
 * torch.profiler replaces it with the CPU's cycle counter for good. So both offset and rate are
 * measured. These functions keep no state. They call CUPTI, so hold no lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* One moment on both clocks. */
struct cupti_clock {
    uint64_t ticks, ns;
    double ns_per_tick;
};

/* Spins for a fraction of a millisecond. False if CUPTI gives no time, or it stands still. */
bool cupti_clock_measure(struct cupti_clock *now);
/* The same, but quick and more exact if the clock has run steadily since `earlier`. */
bool cupti_clock_update(const struct cupti_clock *earlier, struct cupti_clock *now);

struct cupti_span {
    uint64_t start, end;
};

/* Converts in place. False if the times are missing, or cannot lie between the two moments. */
bool cupti_clock_convert(const struct cupti_clock *earlier, const struct cupti_clock *now,
                         struct cupti_span *span);
