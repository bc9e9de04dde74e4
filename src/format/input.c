#include "format/input.h"

#include <sys/param.h>

enum { PIECE = 256 * 1024 };

bool input_open(struct slot_input *input, struct slot_reader reader, uint64_t length) {
    *input = (struct slot_input){.reader = reader, .unread = length};
    input->has_no_memory = !ARRAY_RESERVE(input->buffer, 1);
    input->next = input->end = input->buffer.at;
    return !input->has_no_memory;
}

void input_close(struct slot_input *input) {
    ARRAY_RELEASE(input->buffer);
}

static __attribute__((cold)) void run_out(struct slot_input *input) {
    input->ran_out |= !input->malformed;
    input->malformed = true;
}

__attribute__((noinline)) size_t input_fetch(struct slot_input *input, size_t wanted) {
    size_t kept = (size_t)(input->end - input->next);
    if (kept >= wanted || input->unread == 0)
        return kept;
    memmove(input->buffer.at, input->next, kept);
    while (kept < wanted && input->unread > 0) {
        size_t size = MIN(input->unread, PIECE), count = 0;
        if (ARRAY_RESERVE(input->buffer, kept + size))
            count = input->reader.read(input->reader.context, input->buffer.at + kept, size);
        else
            input->has_no_memory = true;
        input->unread = count ? input->unread - count : 0;
        input->length += count;
        kept += count;
    }
    input->next = input->buffer.at;
    input->end = input->buffer.at + kept;
    return kept;
}

__attribute__((noinline)) uint64_t input_number_near_end(struct slot_input *input) {
    uint8_t padded[LONGEST_NUMBER] = {0};
    size_t left = input_fetch(input, LONGEST_NUMBER);
    memcpy(padded, input->next, MIN(left, LONGEST_NUMBER));
    uint64_t value;
    size_t length = number_decode(padded, &value);
    if (length <= left)
        input->next += length;
    else
        run_out(input);
    return value;
}

const uint8_t *input_bytes(struct slot_input *input, size_t *length) {
    *length = input_number(input);
    if (*length > input_fetch(input, *length))
        run_out(input);
    const uint8_t *start = input->next;
    if (!input->malformed) {
        input->next += *length;
        input->checksum = checksum_add_bytes(input->checksum, start, *length);
    }
    return start;
}

struct optional input_begin_optional(struct slot_input *input) {
    uint64_t kind = input_number(input);
    return (struct optional){kind, input_number(input)};
}

uint64_t input_field(struct slot_input *input, struct optional *record) {
    input->malformed |= record->numbers_left == 0;
    if (input->malformed)
        return 0;
    record->numbers_left--;
    return input_number(input);
}

uint64_t input_end_optional(struct slot_input *input, struct optional *record) {
    while (record->numbers_left > 0 && !input->malformed)
        input_field(input, record);
    uint64_t length = input_number(input);
    for (uint64_t left = length; left > 0 && !input->malformed;) {
        size_t at_hand = input_fetch(input, 1), part = MIN(left, at_hand);
        if (part == 0)
            run_out(input);
        input->next += part;
        left -= part;
    }
    return length;
}
