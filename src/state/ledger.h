/* Live blocks, and their totals by site and by space. The caller serialises all access. */
#pragma once

#include "state/blocks.h"
#include "state/lots.h"

/* These values are part of the trace format. */
enum pool {
    POOL_CPU_TENSORS,
    POOL_CUDA_TENSORS,
    POOL_DRIVER,         /* device memory from the driver, keyed by address */
    POOL_DRIVER_HANDLES, /* the same, keyed by handle; never a space */
    POOL_PINNED,
    POOL_KERNELS,  /* no memory: its sites count launches */
    POOL_SEGMENTS, /* the space of driver memory that PyTorch's allocator took; the rest is in the
                      space of POOL_DRIVER */
    POOL_COUNT,
};

enum {
    KEYED_POOLS = POOL_KERNELS, /* the first so many each have keys of their own */
    UNKNOWN_DEVICE = 255,
    DEVICES_PER_POOL = 256,
    SPACE_COUNT = POOL_COUNT * DEVICES_PER_POOL,
    MOST_TENSOR_SPACES = 17, /* whose steps have peaks: the CPU and 16 GPUs */
};

/* A space is one pool on one device. */
static inline uint32_t space_of(enum pool pool, int device) {
    bool known = device >= 0 && device < UNKNOWN_DEVICE;
    return (uint32_t)pool * DEVICES_PER_POOL + (known ? (uint32_t)device : UNKNOWN_DEVICE);
}

static inline bool space_holds_tensors(uint32_t space) {
    return space / DEVICES_PER_POOL <= POOL_CUDA_TENSORS;
}

/* Orders the peaks of spaces: any of a GPU lies above any of the CPU. */
static inline uint64_t rank_of_peak(uint32_t space, uint64_t bytes) {
    bool is_on_gpu = bytes && space / DEVICES_PER_POOL == POOL_CUDA_TENSORS;
    return bytes | (uint64_t)is_on_gpu << 63;
}

struct site_key {
    uint32_t stack, space;
    uint32_t module; /* the innermost nn.Module, numbered from 1; or 0 */
    uint32_t kernel; /* a string id */
    union {
        uint32_t stream;  /* for kernels: one more than CUPTI's number */
        uint32_t forward; /* for tensors made in backward: the stack that made the node */
    };
};

struct site {
    struct site_key key;
    uint32_t peak_serial; /* of the peak that `at_peak` is about; see ledger_site_at_peak */
    bool changed;         /* listed in ledger.changed */
    uint64_t live_bytes, live_blocks;
    uint64_t calls;
    uint64_t total; /* bytes ever allocated, or for kernels nanoseconds on the GPU */
    uint64_t bytes_at_refusal;
    struct site_at_peak {
        uint64_t bytes;
        uint64_t freed_by_backward; /* tells saved activations, and gradients, from the rest */
    } at_peak;
};

/* The latest request that the allocator turned down. */
struct refusal {
    uint64_t count, size, reserved_bytes, time_ns;
    uint32_t site;
    struct shape shape;
};

struct space {
    uint64_t live_bytes, peak_bytes;
    uint64_t step_peak_bytes; /* since ledger_begin_step; never above `peak_bytes` */
    uint64_t segments_at_peak, outside_at_peak; /* driver memory when CUDA tensors peaked */
    uint32_t peak_serial, refusal_serial;
    struct refusal refusal;
};

struct ledger {
    struct block_table blocks; /* a block's stamp is its space's peak serial at its birth */
    struct lots lots;
    struct map site_ids;
    ARRAY(struct site) sites;
    id_array changed; /* sites whose live blocks changed since the last sample */
    struct space spaces[SPACE_COUNT];
    uint32_t tensor_spaces[MOST_TENSOR_SPACES]; /* in the order of their first sites */
    size_t tensor_space_count;
    uint64_t tensor_bytes, tensor_bytes_ever;
    bool in_backward;
};

enum { POOL_SHIFT = 61 };
#define ADDRESS_MASK ((UINT64_C(1) << POOL_SHIFT) - 1)

static inline uint64_t block_key(enum pool pool, uint64_t address) {
    return (uint64_t)(pool + 1) << POOL_SHIFT | (address & ADDRESS_MASK);
}

static inline enum pool pool_of_key(uint64_t key) {
    return (enum pool)((key >> POOL_SHIFT) - 1);
}

/* Completes a block that came from the table. */
static inline struct block ledger_with_size(const struct ledger *ledger, struct block block) {
    if (block.lot != NO_ID)
        block.size = ledger->lots.all.at[block.lot].size;
    return block;
}

static inline struct block ledger_block(const struct ledger *ledger, enum pool pool,
                                        uint64_t address) {
    return ledger_with_size(ledger, blocks_find(&ledger->blocks, block_key(pool, address)));
}

/* NO_ID if there is none. */
uint32_t ledger_find_site(const struct ledger *ledger, const struct site_key *key);

/* Finds or adds a site. NO_ID if there is no memory. */
uint32_t ledger_site(struct ledger *ledger, const struct site_key *key);

/* A block still listed at that address is freed first. `lot` is NO_ID, or has this site and size.
 * False if there is no memory. */
bool ledger_allocate(struct ledger *ledger, uint32_t id, enum pool pool, uint64_t address,
                     uint64_t size, uint32_t lot);

/* Returns the block's site. NO_ID if it is unknown, as one made before recording may be. */
uint32_t ledger_free(struct ledger *ledger, enum pool pool, uint64_t address);

void ledger_mark_changed(struct ledger *ledger, uint32_t site);

/* Also notes what each site of that space has live. */
void ledger_refuse(struct ledger *ledger, struct refusal refusal);

/* The space's place in `tensor_spaces`, or `tensor_space_count` if it has none. */
size_t ledger_tensor_space_index(const struct ledger *ledger, uint64_t space);

/* Starts the step peak of each of `tensor_spaces` afresh, at what is live now. */
void ledger_begin_step(struct ledger *ledger);

/* A number that rises whenever the run has a new peak, and is 0 before any tensor. The run's peak
 * is that of its fullest GPU, or of the CPU while no GPU has held a tensor. */
uint64_t ledger_peak_rank(const struct ledger *ledger);

struct site_at_peak ledger_site_at_peak(const struct ledger *ledger, const struct site *site);
bool ledger_was_live_at_peak(const struct ledger *ledger, struct block block);
void ledger_release(struct ledger *ledger);
