#include "cupti/launches.h"

#include <stdatomic.h>
#include <stddef.h>

enum {
    RECENT_LAUNCHES = 1 << 17, /* more than CUPTI's buffers hold between two flushes */
    MOST_DISORDER = 4096,      /* launches by other threads while one is under way */
    MOST_FULL_SEARCHES = 256,  /* for a launch whose thread was descheduled for longer */
    FIRST_LATE_FLUSH = 1024,
    DEVICE_SLOTS = 256,
};

/* A ring, so nearly sorted: the correlation id, and the token in the low half. */
static _Atomic uint64_t recent[RECENT_LAUNCHES], noted;
static atomic_bool is_open, is_timed, may_be_timed, flush_wanted;
static _Atomic uint64_t launches, records, replays, untimed_in_a_row, misses,
    timed_on[DEVICE_SLOTS];

void cupti_launches_reset(void) {
    launches = records = replays = misses = 0;
    for (size_t i = 0; i < DEVICE_SLOTS; i++)
        timed_on[i] = 0;
}

void cupti_launches_open(void) {
    /* This also makes the pages resident at once, so that they do not look like a slow leak. */
    for (size_t i = 0; i < RECENT_LAUNCHES; i++)
        atomic_store_explicit(&recent[i], 0, memory_order_relaxed);
    noted = 0;
    is_open = is_timed = may_be_timed = true;
}

void cupti_launches_close(void) {
    is_open = is_timed = flush_wanted = false;
}

void cupti_launches_set_timed(bool timed) {
    untimed_in_a_row = 0;
    is_timed = timed;
}

void cupti_launches_timing_is_over(void) {
    may_be_timed = false;
}

/* No later record will push out those of the last timed launches. So they are fetched, at ever
 * longer intervals, before the ring has gone round. Threads may count one number twice, but skip
 * none. */
static uint64_t count_untimed(void) {
    uint64_t count = atomic_load_explicit(&untimed_in_a_row, memory_order_relaxed);
    if (count == RECENT_LAUNCHES / 2)
        return count;
    atomic_store_explicit(&untimed_in_a_row, ++count, memory_order_relaxed);
    if (count >= FIRST_LATE_FLUSH && (count & (count - 1)) == 0)
        flush_wanted = true;
    return count;
}

/* Untimed ones are noted too, for as long as the window may open or close while they are under way.
 */
void cupti_launches_note(struct cupti_launch launch) {
    if (!is_open)
        return;
    if (is_timed) {
        atomic_fetch_add_explicit(launch.is_graph ? &replays : &launches, 1, memory_order_relaxed);
        atomic_fetch_add_explicit(&timed_on[(uint8_t)launch.device], 1, memory_order_relaxed);
    } else if (count_untimed() > MOST_DISORDER && !may_be_timed) {
        return;
    }
    atomic_store_explicit(&recent[noted++ % RECENT_LAUNCHES],
                          (uint64_t)launch.correlation_id << 32 | launch.token,
                          memory_order_relaxed);
}

static uint64_t entry_at(uint64_t position) {
    return atomic_load_explicit(&recent[position % RECENT_LAUNCHES], memory_order_relaxed);
}

/* Where the id would be if the ring were in order. Ids wrap. */
static uint64_t position_of(uint32_t id) {
    uint64_t end = noted, start = end > RECENT_LAUNCHES ? end - RECENT_LAUNCHES : 0;
    while (start < end) {
        uint64_t middle = start + (end - start) / 2;
        if ((int32_t)((uint32_t)(entry_at(middle) >> 32) - id) < 0)
            start = middle + 1;
        else
            end = middle;
    }
    return start;
}

/* NVIDIA does not promise correlation ids while no API activity is on, so they may all be 0. */
bool cupti_launches_join(uint32_t correlation_id, bool from_graph, uint32_t *token) {
    atomic_fetch_add_explicit(&records, !from_graph, memory_order_relaxed);
    if (!is_open || correlation_id == 0)
        return false;
    uint64_t near = position_of(correlation_id);
    uint64_t most_tries = misses < MOST_FULL_SEARCHES ? RECENT_LAUNCHES : 2 * MOST_DISORDER;
    for (uint64_t tries = 0; tries < most_tries; tries++) {
        if (tries == 2 * (uint64_t)MOST_DISORDER)
            misses++;
        uint64_t entry = entry_at(tries % 2 ? near - 1 - tries / 2 : near + tries / 2);
        if (entry >> 32 == correlation_id) {
            *token = (uint32_t)entry;
            return true;
        }
    }
    return false;
}

bool cupti_launches_want_flush(void) {
    return flush_wanted && atomic_exchange(&flush_wanted, false);
}

struct cupti_launch_counts cupti_launches_counts(void) {
    return (struct cupti_launch_counts){launches, records, replays};
}

uint64_t cupti_launches_timed_on(int device) {
    return timed_on[(uint8_t)device];
}
