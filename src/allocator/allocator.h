/* A model of PyTorch's CUDA caching allocator on one device: the same requests get the same places.
 *
 * It knows neither Python nor CUDA, and shares nothing, so any thread may run one.
 * docs/dev/allocator-model.md describes the rules.
 */
#pragma once

#include "allocator/spans.h"

#define MIB (1ULL << 20)

/* No larger request is granted, and no setting or card may be larger. */
#define LARGEST_REQUEST (1ULL << 48)

enum { MOST_STREAMS = 4096, ROUNDING_CLASSES = 16 };

/* Which of several equal free blocks is taken: that with the lowest address, that of the oldest
 * segment, or that whose record PyTorch made first. */
enum ties { TIES_BY_ADDRESS, TIES_BY_SEGMENT_AGE, TIES_BY_BLOCK_AGE };

struct allocator_settings {
    bool is_expandable;
    enum ties ties;
    bool addresses_descend; /* where a new segment goes, if no record says */
    uint64_t large_segment; /* a multiple of 1 MiB, over 10 MiB */
    uint64_t max_split;     /* at least `large_segment`; UINT64_MAX if it is not set */
    uint64_t max_rounding;
    double collection_threshold;          /* a share of `allowed`; 0 if it is not set */
    uint32_t divisions[ROUNDING_CLASSES]; /* by the doublings from 1 MiB; 0 or a power of two */
};

/* In bytes, and UINT64_MAX where there is no limit. */
struct room {
    uint64_t total;     /* the card */
    uint64_t available; /* what the driver gives this allocator in all */
    uint64_t allowed;   /* by the memory fraction */
};

struct allocator {
    struct allocator_settings settings;
    struct room room;      /* may be changed between requests */
    bool follows_record;   /* and so takes a new segment's address from `next_address` */
    uint64_t next_address; /* where the next request's block really lay, or 0 if it was refused */
    uint64_t reserved, peak_reserved;
    bool has_failed; /* the host had no memory, so the results mean nothing */

    ARRAY(struct span) spans;
    ARRAY(struct span_pool) pools; /* for each stream the small pool, then the large one */
    uint32_t unused_span;          /* the head of a list through `after` */
    uint32_t large_searches;       /* the clock of the garbage collection */
    uint64_t address_space_used, spans_made;
};

/* False if the host has no memory. Call allocator_release either way. */
bool allocator_init(struct allocator *allocator, const struct allocator_settings *settings,
                    struct room room, uint32_t stream_count);
void allocator_release(struct allocator *allocator);

/* The block's span, or 0 if the request is refused. The size is not 0. */
uint32_t allocator_allocate(struct allocator *allocator, uint64_t size, uint32_t stream);
void allocator_free(struct allocator *allocator, uint32_t span);
void allocator_empty_cache(struct allocator *allocator);

/* What allocator_empty_cache would give back. */
uint64_t allocator_releasable(const struct allocator *allocator);

/* Whether the request could make the allocator give memory back by itself. */
bool allocator_is_short(const struct allocator *allocator, uint64_t size, uint32_t stream);
