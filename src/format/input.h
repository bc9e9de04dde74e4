/* Reads the numbers and bytes of records from a stream, and keeps their checksum. The bytes are not
 * trusted. One thread uses an input at a time. */
#pragma once

#include "base/array.h"
#include "format/format.h"

/* Gives a slot's bytes in order, so that it is never in memory whole. `read` stores up to `size`
 * of them and returns how many: 0 at the end of the file, or after a failure. */
struct slot_reader {
    size_t (*read)(void *context, uint8_t *bytes, size_t size);
    void *context;
};

struct slot_input {
    struct slot_reader reader;
    ARRAY(uint8_t) buffer;
    const uint8_t *next, *end; /* what is left of the buffer */
    uint64_t length, unread;   /* how much has been fetched from the reader, and how much has not */
    uint64_t checksum;
    bool has_no_memory;
    bool malformed; /* once set, the numbers read mean nothing and must not be used */
    bool ran_out;   /* of bytes, inside a record */
};

/* Reads at most `length` bytes. False if there is no memory. Close it whatever the result. */
bool input_open(struct slot_input *input, struct slot_reader reader, uint64_t length);
void input_close(struct slot_input *input);

/* The offset of the next byte. */
static inline uint64_t input_position(const struct slot_input *input) {
    return input->length - (uint64_t)(input->end - input->next);
}

/* Returns how many bytes are at hand, which is fewer than `wanted` only at the end. It moves the
 * buffer. */
size_t input_fetch(struct slot_input *input, size_t wanted);

/* Begins the next record. False at the end, and once the input is malformed. */
static inline bool input_tag(struct slot_input *input, unsigned *tag) {
    if (input->malformed || (input->next == input->end && input_fetch(input, 1) == 0))
        return false;
    *tag = *input->next++;
    input->checksum = checksum_add(input->checksum, *tag);
    return true;
}

uint64_t input_number_near_end(struct slot_input *input);

static inline uint64_t input_number(struct slot_input *input) {
    uint64_t value;
    if (__builtin_expect(input->end - input->next >= LONGEST_NUMBER, 1))
        input->next += number_decode(input->next, &value);
    else
        value = input_number_near_end(input);
    input->checksum = checksum_add(input->checksum, value);
    return value;
}

/* The value if it is below the limit. Otherwise 0, and the input is malformed. */
static inline uint32_t input_check_id(struct slot_input *input, uint64_t value, uint64_t limit) {
    input->malformed |= value >= limit;
    return value < limit ? (uint32_t)value : 0;
}

/* Reads a length and that many bytes, which are valid until the next read. */
const uint8_t *input_bytes(struct slot_input *input, size_t *length);

/* An optional record that is being read. */
struct optional {
    uint64_t kind, numbers_left;
};

/* Call it after TAG_OPTIONAL, and input_end_optional after the numbers that the caller knows. */
struct optional input_begin_optional(struct slot_input *input);

/* The input is malformed if the record has no number left. */
uint64_t input_field(struct slot_input *input, struct optional *record);

/* Skips the record's other numbers and its attached bytes. Returns the length of those. */
uint64_t input_end_optional(struct slot_input *input, struct optional *record);
