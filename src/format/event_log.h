/* The latest events of a trace, one by one, for a timeline. The caller serialises all access. */
#pragma once

#include "base/array.h"

enum event_kind {
    EVENT_CLOCK,
    EVENT_LEVEL,
    EVENT_LAUNCH,
    EVENT_KERNEL,
    EVENT_STEP,
    EVENT_BACKWARD
};

/* python/tensorblame/model/events.py unpacks these. */
struct event {
    uint32_t kind;
    uint32_t subject; /* the space of a level, or the site of a launch or kernel */
    uint64_t time_ns; /* 0 unless the record has a time of its own */
    uint64_t amount;  /* live bytes, a kernel's nanoseconds, a step's number, or 1 in backward */
    uint64_t launches_ago;
};

struct event_log {
    size_t capacity; /* set by the caller; 0 keeps nothing */
    uint64_t total;  /* event number n is at n % capacity */
    ARRAY(struct event) ring;
};

/* What comes before the first reading of the clock is a checkpoint, and is left out.
 * False if there is no memory. */
static inline bool event_log_add(struct event_log *log, struct event event) {
    if (log->capacity == 0 || (log->total == 0 && event.kind != EVENT_CLOCK))
        return true;
    if (log->total++ < log->capacity)
        return ARRAY_PUSH(log->ring, event);
    log->ring.at[(log->total - 1) % log->capacity] = event;
    return true;
}
