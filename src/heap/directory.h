/* A table from the addresses of objects to nonzero numbers. A zeroed directory is empty.
 *
 * Objects that lie together have their slots together. References mostly lead to neighbours, so a
 * walk misses the cache far less often than it would in a hash table.
 */
#pragma once

#include "base/map.h"

/* Objects that can hold memory have 32 bytes or more, so no other begins in the same 32. */
enum { SLOT_SPAN_BITS = 5, REGION_BITS = 13, RECENT_REGIONS = 1024 };

struct directory {
    struct map regions; /* by the high bits of an address: its first slot */
    id_array slots;
    struct recent_region {
        uint64_t key, first_slot;
    } recent[RECENT_REGIONS];
};

/* Looks a region up and makes it recent. False if it has no slots. */
bool directory_recall(struct directory *directory, uint64_t key, bool add);

/* The address's slot, which holds 0 at first. NULL if none was ever added near it, or with `add`
 * if there is no memory. Valid until the next addition. */
static inline uint32_t *directory_slot(struct directory *directory, const void *address, bool add) {
    uint64_t key = ((uintptr_t)address >> REGION_BITS) + 1;
    const struct recent_region *region = &directory->recent[key % RECENT_REGIONS];
    if (region->key != key && !directory_recall(directory, key, add))
        return NULL;
    size_t offset = (uintptr_t)address % (1 << REGION_BITS) >> SLOT_SPAN_BITS;
    return &directory->slots.at[region->first_slot + offset];
}

void directory_release(struct directory *directory);
