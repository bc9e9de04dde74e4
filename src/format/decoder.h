/* Rebuilds a state by replaying the records of one slot. The bytes are not trusted. */
#pragma once

#include "format/event_log.h"
#include "state/state.h"

/* python/tensorblame/formats/tbt/slots.py lists these in the same order. */
enum outcome {
    DECODED_WHOLE,
    DECODED_CUT_OFF, /* the state holds what came before the missing bytes */
    DECODED_DAMAGED, /* some byte has changed; the state ends at the first senseless record */
    DECODED_PAST_LIMIT,
    DECODED_NO_MEMORY,
};

struct decoding {
    enum outcome outcome;
    bool reached_clock; /* a checkpoint ends with the slot's first reading of the clock */
    const char *limit;  /* for DECODED_PAST_LIMIT, what there is too much of */
};

/* Gives the slot's bytes in order, so that it is never in memory whole. `read` stores up to `size`
 * of them and returns how many: 0 at the end of the file, or after a failure. */
struct slot_reader {
    size_t (*read)(void *context, uint8_t *bytes, size_t size);
    void *context;
};

/* Takes a zeroed state, which the caller releases whatever the result. */
struct decoding decode_slot(struct state *state, struct event_log *log, struct slot_reader reader,
                            uint64_t commit);
