#include "state/blocks.h"

enum {
    /* An entry's `size` is a size, the mark of one in `large_sizes`, or a lot's id above that. */
    FIRST_LOT = (1 << BLOCK_SIZE_BITS) - (1 << 16),
    LARGE_SIZE = FIRST_LOT - 1,
    FEWEST_SLOTS = 256,
    /* Up to here a table is at most half full, which is quickest. */
    MOST_SPARSE_SLOTS = 256 * 1024,
    SLOTS_MOVED_AT_ONCE = 128 * 1024,
};

/* Rises with the hash whatever the number of slots, so a table grows in one pass from end to end.
 */
static size_t home_of(const struct block_table *table, uint64_t key) {
    uint64_t hash = hash_mix(key * HASH_FACTOR ^ table->seed);
    return (size_t)((unsigned __int128)hash * table->slots.count >> 64);
}

static size_t after(const struct block_table *table, size_t index) {
    return index + 1 == table->slots.count ? 0 : index + 1;
}

/* The slot that holds the key, or the empty one where it would go. The table must have slots. */
static struct block_entry *probe(const struct block_table *table, uint64_t key) {
    size_t index = home_of(table, key);
    while (table->slots.at[index].key != key && table->slots.at[index].key != 0)
        index = after(table, index);
    return &table->slots.at[index];
}

/* The old slots are given back as they are moved, so the two tables are never whole at once. */
static __attribute__((noinline)) bool grow(struct block_table *table) {
    size_t before = table->slots.count;
    bool sparse = before < MOST_SPARSE_SLOTS;
    struct block_table grown = *table;
    memset(&grown.slots, 0, sizeof grown.slots);
    grown.slots.count = before == 0 ? FEWEST_SLOTS : before + (sparse ? before : before / 4);
    grown.most_used = sparse ? grown.slots.count / 2 : grown.slots.count / 5 * 4;
    if (!ARRAY_RESERVE(grown.slots, grown.slots.count))
        return false;
    for (size_t i = 0; i < before; i++) {
        if (table->slots.at[i].key)
            *probe(&grown, table->slots.at[i].key) = table->slots.at[i];
        if ((i + 1) % SLOTS_MOVED_AT_ONCE == 0)
            pages_discard(&table->slots.pages, (i + 1) * sizeof *table->slots.at);
    }
    ARRAY_RELEASE(table->slots);
    *table = grown;
    return true;
}

struct block blocks_unpack(const struct block_table *table, const struct block_entry *entry) {
    struct block block = {(uint32_t)entry->site, (uint32_t)entry->stamp, NO_ID, entry->size};
    if (block.size >= FIRST_LOT) {
        block.lot = (uint32_t)block.size - FIRST_LOT;
        block.size = 0;
    } else if (block.size == LARGE_SIZE) {
        block.size = map_probe(&table->large_sizes, entry->key)->amount;
    }
    return block;
}

struct block blocks_find(const struct block_table *table, uint64_t key) {
    const struct block_entry *entry = table->used ? probe(table, key) : NULL;
    return entry && entry->key ? blocks_unpack(table, entry) : NO_BLOCK;
}

void blocks_prefetch(const struct block_table *table, uint64_t key) {
    if (table->slots.count)
        __builtin_prefetch(&table->slots.at[home_of(table, key)]);
}

bool blocks_put(struct block_table *table, uint64_t key, struct block block,
                struct block *displaced) {
    if (table->used >= table->most_used && !grow(table))
        return false;
    struct block_entry *entry = probe(table, key);
    *displaced = NO_BLOCK;
    if (__builtin_expect(entry->key != 0, 0)) {
        *displaced = blocks_take(table, key);
        entry = probe(table, key);
    }
    if (block.lot != NO_ID) {
        block.size = FIRST_LOT + block.lot;
    } else if (block.size >= LARGE_SIZE) {
        struct map_entry *large = map_insert(&table->large_sizes, key);
        if (!large)
            return false;
        large->amount = block.size;
        block.size = LARGE_SIZE;
    }
    *entry = (struct block_entry){key, block.site, block.stamp, block.size};
    table->used++;
    return true;
}

/* Later entries of the run move back into the hole, so no tombstones pile up in a long job. */
static void close_hole(struct block_table *table, size_t hole) {
    struct block_entry *slots = table->slots.at;
    for (size_t next = after(table, hole); slots[next].key; next = after(table, next)) {
        /* Unsigned differences wrap, which keeps their order around the end of the table. */
        if (next - home_of(table, slots[next].key) >= next - hole) {
            slots[hole] = slots[next];
            hole = next;
        }
    }
    slots[hole].key = 0;
}

struct block blocks_take(struct block_table *table, uint64_t key) {
    struct block_entry *entry = table->used ? probe(table, key) : NULL;
    if (!entry || !entry->key)
        return NO_BLOCK;
    struct block block = blocks_unpack(table, entry);
    if (entry->size == LARGE_SIZE)
        map_remove(&table->large_sizes, map_probe(&table->large_sizes, key));
    close_hole(table, (size_t)(entry - table->slots.at));
    table->used--;
    return block;
}

size_t blocks_bytes(const struct block_table *table) {
    return ARRAY_BYTES(table->slots) + map_bytes(&table->large_sizes);
}

void blocks_release(struct block_table *table) {
    ARRAY_RELEASE(table->slots);
    map_release(&table->large_sizes);
    *table = (struct block_table){0};
}
