#include "capture/cupti/launches.h"

#include <stdatomic.h>
#include <stddef.h>

/* CUPTI's buffers can hold back the records of about 100,000 kernels, and other calls take
 * correlation ids too. */
enum { RECENT_IDS = 1 << 20 };

/* By correlation id: that id, and the token in the low half. A later id overwrites an old one. */
static _Atomic uint64_t recent[RECENT_IDS];
static atomic_bool is_open;
static _Atomic uint64_t launches, records;

void cupti_launches_open(void) {
    /* This also makes the pages resident at once, so that they do not look like a slow leak. */
    for (size_t i = 0; i < RECENT_IDS; i++)
        atomic_store_explicit(&recent[i], 0, memory_order_relaxed);
    launches = records = 0;
    is_open = true;
}

void cupti_launches_close(void) {
    is_open = false;
}

void cupti_launches_note(uint32_t correlation_id, uint32_t token, bool is_graph) {
    if (!is_open)
        return;
    atomic_fetch_add_explicit(&launches, !is_graph, memory_order_relaxed);
    atomic_store_explicit(&recent[correlation_id % RECENT_IDS],
                          (uint64_t)correlation_id << 32 | token, memory_order_relaxed);
}

/* NVIDIA does not promise correlation ids while no API activity is on, so they may all be 0. */
bool cupti_launches_join(uint32_t correlation_id, bool from_graph, uint32_t *token) {
    atomic_fetch_add_explicit(&records, !from_graph, memory_order_relaxed);
    uint64_t entry =
        atomic_load_explicit(&recent[correlation_id % RECENT_IDS], memory_order_relaxed);
    bool known = is_open && correlation_id != 0 && entry >> 32 == correlation_id;
    if (known)
        *token = (uint32_t)entry;
    return known;
}

struct cupti_launch_counts cupti_launches_counts(void) {
    return is_open ? (struct cupti_launch_counts){launches, records}
                   : (struct cupti_launch_counts){0};
}
