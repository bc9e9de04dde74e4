#include "base/map.h"

enum { SMALLEST_BITS = 8 };

__attribute__((noinline)) bool map_reserve(struct map *map, size_t entries) {
    unsigned bits = SMALLEST_BITS;
    while (((size_t)1 << bits) < entries * 2)
        bits++;
    struct map grown = {.used = map->used, .shift = 64 - bits};
    grown.slots.count = (size_t)1 << bits;
    if (grown.slots.count <= map->slots.count)
        return true;
    if (!ARRAY_RESERVE(grown.slots, grown.slots.count))
        return false;
    for (size_t i = 0; i < map->slots.count; i++)
        if (map->slots.at[i].key)
            *map_probe(&grown, map->slots.at[i].key) = map->slots.at[i];
    map_release(map);
    *map = grown;
    return true;
}

/* Later entries of the run move back into the hole, so no tombstones pile up in a long job. */
void map_remove(struct map *map, struct map_entry *entry) {
    struct map_entry *slots = map->slots.at;
    size_t mask = map->slots.count - 1;
    size_t hole = (size_t)(entry - slots);
    for (size_t next = (hole + 1) & mask; slots[next].key; next = (next + 1) & mask) {
        size_t home = hash_mix(slots[next].key) >> map->shift;
        if (((next - home) & mask) >= ((next - hole) & mask)) {
            slots[hole] = slots[next];
            hole = next;
        }
    }
    slots[hole].key = 0;
    map->used--;
}

void map_release(struct map *map) {
    ARRAY_RELEASE(map->slots);
    *map = (struct map){0};
}
