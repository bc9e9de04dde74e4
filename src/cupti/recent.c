#include "cupti/recent.h"

struct map_entry *recent_find(const struct recent *recent, uint64_t key) {
    struct map_entry *entry = map_find(&recent->young, key);
    return entry ? entry : map_find(&recent->old, key);
}

struct map_entry *recent_insert(struct recent *recent, uint64_t key) {
    struct map_entry *entry = recent_find(recent, key);
    if (entry)
        return entry;
    if (recent->young.used == RECENT_GENERATION) {
        map_release(&recent->old);
        *recent = (struct recent){.old = recent->young};
    }
    return map_insert(&recent->young, key);
}

void recent_remove(struct recent *recent, struct map_entry *entry) {
    map_remove(map_find(&recent->young, entry->key) ? &recent->young : &recent->old, entry);
}

void recent_release(struct recent *recent) {
    map_release(&recent->young);
    map_release(&recent->old);
}
