/* Rebuilds a state by replaying the records of one slot. The bytes are not trusted. */
#pragma once

#include "record/event_log.h"
#include "record/state.h"

enum decoding {
    DECODED_WHOLE,
    DECODED_IN_PART,      /* the state holds what came before a bad or missing record */
    DECODED_BAD_CHECKSUM, /* every record made sense, but some byte has changed */
    DECODED_NO_MEMORY,
};

/* Takes a zeroed state, which the caller releases whatever the result. `log` may be NULL. */
enum decoding decode_slot(struct state *state, struct event_log *log, const uint8_t *bytes,
                          size_t length, uint64_t commit);
