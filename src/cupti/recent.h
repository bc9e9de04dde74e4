/* A map that stays bounded when some of its entries are never removed, by forgetting the oldest.
 * An entry survives at least RECENT_GENERATION later insertions. The owner locks. */
#pragma once

#include "base/map.h"

/* CUPTI's buffers can hold back about 100,000 records. */
enum { RECENT_GENERATION = 128 * 1024 };

struct recent {
    struct map young, old;
};

struct map_entry *recent_find(const struct recent *recent, uint64_t key);
/* As map_insert. */
struct map_entry *recent_insert(struct recent *recent, uint64_t key);
void recent_remove(struct recent *recent, struct map_entry *entry);
void recent_release(struct recent *recent);
