/* The live blocks, by pool and address. A zeroed table is empty and valid. The caller serialises
 * all access.
 *
 * A data set can be millions of tiny tensors of some 500 bytes each, and the table must stay within
 * a twentieth of that. So an entry has 16 bytes, and a large table is kept dense.
 */
#pragma once

#include "base/map.h"

enum { BLOCK_SITE_BITS = 17, BLOCK_STAMP_BITS = 27, BLOCK_SIZE_BITS = 20 };

struct block {
    uint32_t site; /* NO_ID stands for no block */
    uint32_t stamp;
    uint32_t lot;  /* or NO_ID; below 2^16 */
    uint64_t size; /* the table gives 0 for a block with a lot, as that has the size */
};

struct block_entry {
    uint64_t key; /* 0 in an empty slot */
    uint64_t site : BLOCK_SITE_BITS, stamp : BLOCK_STAMP_BITS, size : BLOCK_SIZE_BITS;
};

struct block_table {
    ARRAY(struct block_entry) slots;
    size_t used, most_used;
    /* Set it before the first use. A table that is filled in the order of another's slots needs
     * another seed, or its entries pile up. */
    uint64_t seed;
    struct map large_sizes; /* by key, those that do not fit in an entry */
};

#define NO_BLOCK ((struct block){.site = NO_ID, .lot = NO_ID})

/* Keys are nonzero. */
struct block blocks_find(const struct block_table *table, uint64_t key);

/* Lets the processor begin to fetch the slot where the key would be. */
void blocks_prefetch(const struct block_table *table, uint64_t key);

/* Sets `displaced` to the block that had the key. False if there is no memory. */
bool blocks_put(struct block_table *table, uint64_t key, struct block block,
                struct block *displaced);

/* Removes the block and returns it. */
struct block blocks_take(struct block_table *table, uint64_t key);

/* For going through `slots`. The entry must be in use. */
struct block blocks_unpack(const struct block_table *table, const struct block_entry *entry);

size_t blocks_bytes(const struct block_table *table);
void blocks_release(struct block_table *table);
