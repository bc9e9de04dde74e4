/* Where each memory pool takes its memory, which need not be the current device. Any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct cupti_location {
    bool on_host;
    int device; /* -1 on the host, and when unknown */
};

void cupti_pools_note(uint64_t pool, struct cupti_location location);
void cupti_pools_forget(uint64_t pool);
/* An unknown device for a pool that was obtained before this recording. */
struct cupti_location cupti_pools_locate(uint64_t pool);

/* No callback may be running. */
void cupti_pools_clear(void);
