/* A hash table from nonzero 64-bit keys to an id, an amount and a stamp.
 * A zeroed map is empty and valid. Any insertion or removal invalidates entry pointers.
 */
#pragma once

#include "base/array.h"

struct map_entry {
    uint64_t key; /* 0 in an empty slot */
    uint64_t amount;
    uint32_t id, stamp;
};

struct map {
    ARRAY(struct map_entry) slots; /* a power of two of them, at most half in use */
    size_t used;
    unsigned shift;
};

enum { CACHE_LINE = 64 };

#define HASH_FACTOR 0x9E3779B97F4A7C15ULL

static inline uint64_t hash_mix(uint64_t value) {
    return (value ^ (value >> 29)) * HASH_FACTOR;
}

/* A place in a table of 2^bits entries, for the caches that every event looks into. */
static inline size_t hash_index(uint64_t value, unsigned bits) {
    return value * HASH_FACTOR >> (64 - bits);
}

/* The slot that holds the key, or the empty one where it would go. The map must have slots. */
static inline struct map_entry *map_probe(const struct map *map, uint64_t key) {
    size_t index = hash_mix(key) >> map->shift;
    while (map->slots.at[index].key != key && map->slots.at[index].key != 0)
        index = (index + 1) & (map->slots.count - 1);
    return &map->slots.at[index];
}

static inline struct map_entry *map_find(const struct map *map, uint64_t key) {
    if (map->used == 0)
        return NULL;
    struct map_entry *entry = map_probe(map, key);
    return entry->key ? entry : NULL;
}

static inline size_t map_bytes(const struct map *map) {
    return ARRAY_BYTES(map->slots);
}

/* Makes room for so many entries in all. */
bool map_reserve(struct map *map, size_t entries);

/* The key's entry; a new one has id NO_ID and amount 0. NULL if there is no memory. */
static inline struct map_entry *map_insert(struct map *map, uint64_t key) {
    if (map->used * 2 >= map->slots.count && !map_reserve(map, map->used + 1))
        return NULL;
    struct map_entry *entry = map_probe(map, key);
    if (entry->key == 0) {
        *entry = (struct map_entry){.key = key, .id = NO_ID};
        map->used++;
    }
    return entry;
}

void map_remove(struct map *map, struct map_entry *entry);
void map_release(struct map *map);
