/* Says when to put the time in the trace. Reading the clock costs as much as half an event, so
 * quick events share a reading. The caller serialises all access. Zeroed, a reading is due. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct pace {
    uint64_t events, events_wanted; /* since the last reading */
    uint64_t read_at_ns;
};

static inline bool pace_count_event(struct pace *pace) {
    return ++pace->events >= pace->events_wanted;
}

static inline void pace_clock_read(struct pace *pace, uint64_t time_ns) {
    enum { WANTED_GAP_NS = 100 * 1000, MOST_EVENTS = 64 };
    uint64_t wanted = (pace->events + 1) * WANTED_GAP_NS / (time_ns - pace->read_at_ns + 1);
    *pace = (struct pace){0, wanted < MOST_EVENTS ? wanted : MOST_EVENTS, time_ns};
}
