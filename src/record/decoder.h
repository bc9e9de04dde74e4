/* Rebuilds a state by replaying the records of one slot. The bytes are not trusted. */
#pragma once

#include "record/event_log.h"
#include "record/state.h"

/* python/tensorblame/trace/slots.py lists these in the same order. */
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

/* Takes a zeroed state, which the caller releases whatever the result. */
struct decoding decode_slot(struct state *state, struct event_log *log, const uint8_t *bytes,
                            size_t length, uint64_t commit);
