/* The constants of the trace format, which docs/trace-format.md describes. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "tensorblame needs a little-endian machine"
#endif

#define TRACE_MAGIC "\x89TBLAME\n"

enum { TRACE_VERSION = 1, TRACE_HEADER_SIZE = 48, COMMIT_LENGTH_BITS = 40 };

enum trace_status { TRACE_OPEN, TRACE_CLOSED, TRACE_ABANDONED };

struct trace_header {
    char magic[8];
    uint32_t version;
    uint32_t status;
    uint64_t slot_size;          /* 0 for one slot with no bound */
    _Atomic uint64_t generation; /* its low bit picks the current slot */
    _Atomic uint64_t commits[2]; /* each slot's length and checksum, stored as one word */
};
_Static_assert(sizeof(struct trace_header) == TRACE_HEADER_SIZE, "the header has no padding");

enum tag {
    TAG_STRING = 1,
    TAG_FRAME,
    TAG_SITE,
    TAG_LAUNCH,
    TAG_STEP,
    TAG_NOTE,
    TAG_REFUSAL,
    TAG_SITE_TOTALS,
    TAG_SPACE_PEAK,
    TAG_CHANGE,
    TAG_SAMPLE,
    TAG_BYTES_EVER,
    TAG_BACKWARD,
    TAG_KERNEL_RAN,
    TAG_ALLOCATE = 16, /* plus the pool */
    TAG_FREE = 24,     /* plus the pool */
};

/* Fletcher's two sums: cheap enough to keep current after every event. */
struct checksum {
    uint32_t sum, sum_of_sums;
};

static inline void checksum_add(struct checksum *checksum, const uint8_t *bytes, size_t length) {
    struct checksum running = *checksum;
    for (size_t i = 0; i < length; i++) {
        running.sum += bytes[i];
        running.sum_of_sums += running.sum;
    }
    *checksum = running;
}

static inline uint64_t commit_word(uint64_t length, struct checksum checksum) {
    uint64_t both = (checksum.sum & 0xFFF) | (checksum.sum_of_sums & 0xFFF) << 12;
    return length | both << COMMIT_LENGTH_BITS;
}

static inline uint64_t zigzag(uint64_t difference) {
    return difference << 1 ^ -(difference >> 63);
}

static inline uint64_t unzigzag(uint64_t coded) {
    return coded >> 1 ^ -(coded & 1);
}
