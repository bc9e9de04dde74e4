/* The constants of the trace format, which docs/dev/trace-format.md describes. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "tensorblame needs a little-endian machine"
#endif

#define TRACE_MAGIC "\x89TBLAME\n"

enum { TRACE_VERSION = 2, TRACE_HEADER_SIZE = 48, COMMIT_LENGTH_BITS = 40 };

/* Flags. The program's ending is here, as a recording that has given up writes no more records. */
enum trace_status { TRACE_ENDED = 1, TRACE_GAVE_UP = 2, TRACE_PROGRAM_FAILED = 4 };
enum { STATUS_BITS = 3 };

struct trace_header {
    char magic[8];
    uint32_t version;
    uint32_t required_features;  /* a reader refuses a trace with a bit that it does not know */
    uint64_t slot_size;          /* from the first slot to the second; set when that is begun */
    _Atomic uint64_t progress;   /* see progress_word */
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
    TAG_CLOCK,
    TAG_ALLOCATE = 16, /* plus the pool */
    TAG_FREE = 24,     /* plus the pool */
    TAG_OPTIONAL = 32,
};

/* The kinds of TAG_OPTIONAL. A reader skips any other, so none may change how later records read.
 */
enum optional_kind {
    OPTIONAL_STEP_PEAKS = 1,
    OPTIONAL_LIVE_BLOCKS,
    OPTIONAL_PEAK_STEP,
    OPTIONAL_REQUEST,
    OPTIONAL_NEXT_SHAPE = 6,
    OPTIONAL_LOT_COUNTS,
    OPTIONAL_REFUSED_SHAPE,
};

/* A stretch of records that can be replayed by itself, and that ends with one whole step. */
struct excerpt {
    uint64_t offset, length;
    uint64_t step_offset; /* from its own start, to that of the step or of an earlier one */
    uint64_t checksum_before, checksum_after;
};

/* The generation's low bit picks the current slot. The complement shows up a changed bit. */
static inline uint64_t progress_word(uint32_t generation, unsigned status) {
    uint32_t both = generation << STATUS_BITS | status;
    return (uint64_t)~both << 32 | both;
}

/* A number's low three bits give its length, so that neither side loops over its bytes. */
enum { LENGTH_BITS = 3, WIDE_NUMBER = 7, LONGEST_NUMBER = 9 };

/* Stores up to LONGEST_NUMBER bytes, and returns the end of those that count. */
static inline uint8_t *number_encode(uint8_t *place, uint64_t number) {
    if (__builtin_expect(number >> (8 * WIDE_NUMBER - LENGTH_BITS) != 0, 0)) {
        *place = WIDE_NUMBER;
        memcpy(place + 1, &number, sizeof number);
        return place + LONGEST_NUMBER;
    }
    uint64_t word = number << LENGTH_BITS;
    unsigned more = (63 ^ (unsigned)__builtin_clzll(word | 1)) / 8;
    word |= more;
    memcpy(place, &word, sizeof word);
    return place + 1 + more;
}

/* Reads up to LONGEST_NUMBER bytes, and returns how many were the number's. */
static inline size_t number_decode(const uint8_t *place, uint64_t *number) {
    unsigned more = *place & WIDE_NUMBER;
    memcpy(number, place + (more == WIDE_NUMBER), sizeof *number);
    if (more == WIDE_NUMBER)
        return LONGEST_NUMBER;
    *number = (*number & ((UINT64_C(0x100) << 8 * more) - 1)) >> LENGTH_BITS;
    return more + 1;
}

/* The checksum takes tags and numbers by value, so that it costs an event next to nothing. */
static inline uint64_t checksum_add(uint64_t checksum, uint64_t number) {
    return ((checksum << 32 | checksum >> 32) + number) * 0x9E3779B97F4A7C15ULL;
}

static inline uint64_t checksum_add_bytes(uint64_t checksum, const uint8_t *bytes, size_t length) {
    for (size_t i = 0; i < length; i++)
        checksum = checksum_add(checksum, bytes[i]);
    return checksum;
}

#define COMMIT_LENGTH_MASK ((UINT64_C(1) << COMMIT_LENGTH_BITS) - 1)

static inline uint64_t commit_word(uint64_t length, uint64_t checksum) {
    return length | (checksum & ~COMMIT_LENGTH_MASK);
}

static inline uint64_t zigzag(uint64_t difference) {
    return difference << 1 ^ -(difference >> 63);
}

static inline uint64_t unzigzag(uint64_t coded) {
    return coded >> 1 ^ -(coded & 1);
}
