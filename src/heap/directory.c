#include "heap/directory.h"

enum { REGION_SLOTS = 1 << (REGION_BITS - SLOT_SPAN_BITS) };

bool directory_recall(struct directory *directory, uint64_t key, bool add) {
    struct map_entry *entry = map_find(&directory->regions, key);
    if (!entry && add && ARRAY_RESERVE(directory->slots, directory->slots.count + REGION_SLOTS)) {
        entry = map_insert(&directory->regions, key);
        if (entry) {
            entry->amount = directory->slots.count;
            directory->slots.count += REGION_SLOTS;
        }
    }
    if (entry)
        directory->recent[key % RECENT_REGIONS] = (struct recent_region){key, entry->amount};
    return entry != NULL;
}

void directory_release(struct directory *directory) {
    map_release(&directory->regions);
    ARRAY_RELEASE(directory->slots);
}
