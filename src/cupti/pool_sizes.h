/* What each stream-ordered pool holds. A pool grows with no driver call, so only activity records
 * tell. Any thread. */
#pragma once

#include <stdint.h>

struct cupti_pool_size {
    uint32_t device;
    uint64_t address; /* identifies the pool on its device */
    uint64_t bytes;
    uint64_t timestamp;
};

/* Records come in no order: the latest timestamp wins. */
void cupti_pool_sizes_note(struct cupti_pool_size size);
uint64_t cupti_pool_sizes_total(uint32_t device);
void cupti_pool_sizes_clear(void);
