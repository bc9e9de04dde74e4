/* Live blocks, and their totals by site and by space. The caller serialises all access. */
#pragma once

#include "base/map.h"

/* These values are part of the trace format. Each pool has keys of its own. */
enum pool {
    POOL_CPU_TENSORS,
    POOL_CUDA_TENSORS,
    POOL_DRIVER,         /* device memory from the driver, by address */
    POOL_DRIVER_HANDLES, /* the same, by handle; counted in the space of POOL_DRIVER */
    POOL_PINNED,
    POOL_KERNELS, /* no memory: its sites count launches */
    POOL_COUNT,
};

enum {
    UNKNOWN_DEVICE = 255,
    DEVICES_PER_POOL = 256,
    SPACE_COUNT = POOL_COUNT * DEVICES_PER_POOL,
};

/* A space is one pool on one device. */
static inline uint32_t space_of(enum pool pool, int device) {
    bool known = device >= 0 && device < UNKNOWN_DEVICE;
    return (uint32_t)pool * DEVICES_PER_POOL + (known ? (uint32_t)device : UNKNOWN_DEVICE);
}

static inline bool space_holds_tensors(uint32_t space) {
    return space / DEVICES_PER_POOL <= POOL_CUDA_TENSORS;
}

/* A site is one stack in one space, and for launches one kernel. */
struct site {
    uint32_t stack, space, kernel;
    bool changed; /* listed in ledger.changed */
    uint64_t live_bytes, live_blocks;
    uint64_t calls, total_bytes;
    uint64_t bytes_at_peak, peak_serial; /* see ledger_bytes_at_peak */
};

struct space {
    uint64_t live_bytes, peak_bytes, peak_serial;
};

struct ledger {
    struct map blocks; /* pool and address -> site and size */
    struct map site_ids;
    ARRAY(struct site) sites;
    id_array changed; /* sites whose live blocks changed since the last sample */
    struct space spaces[SPACE_COUNT];
    uint64_t tensor_bytes, tensor_bytes_ever;
};

enum { POOL_SHIFT = 61 };
#define ADDRESS_MASK ((UINT64_C(1) << POOL_SHIFT) - 1)

static inline uint64_t block_key(enum pool pool, uint64_t address) {
    return (uint64_t)(pool + 1) << POOL_SHIFT | (address & ADDRESS_MASK);
}

static inline struct map_entry *ledger_block(const struct ledger *ledger, enum pool pool,
                                             uint64_t address) {
    return map_find(&ledger->blocks, block_key(pool, address));
}

/* Finds or adds a site. NO_ID if there is no memory. `kernel` is a string id, or 0. */
uint32_t ledger_site(struct ledger *ledger, uint32_t stack, uint32_t space, uint32_t kernel);

/* A block still listed at that address is freed first. False if there is no memory. */
bool ledger_allocate(struct ledger *ledger, uint32_t site, enum pool pool, uint64_t address,
                     uint64_t size);

/* False if the block is unknown, as one made before recording may be. */
bool ledger_free(struct ledger *ledger, enum pool pool, uint64_t address);

void ledger_mark_changed(struct ledger *ledger, uint32_t site);
uint64_t ledger_bytes_at_peak(const struct ledger *ledger, const struct site *site);
void ledger_release(struct ledger *ledger);
