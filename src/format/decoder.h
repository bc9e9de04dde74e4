/* Rebuilds a state by replaying the records of one slot. The bytes are not trusted. */
#pragma once

#include "format/event_log.h"
#include "format/input.h"
#include "state/state.h"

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
    /* Offsets are in the slot. */
    uint64_t events_offset, length; /* the end of the checkpoint, and of what could be read */
    struct excerpt peak_step;       /* its length is 0 if the slot lacks any of that step */
    bool is_peak_step_attached; /* if not, it begins with the slot, and has no checksums of its own
                                 */
};

/* Takes a zeroed state, which the caller releases whatever the result. */
struct decoding decode_slot(struct state *state, struct event_log *log, struct slot_reader reader,
                            uint64_t commit);

/* The same in parts, for a slot that is being written. One thread uses a decoder at a time. */
struct decoder;

/* Borrows the state and the log until it is closed. NULL if there is no memory. */
struct decoder *decoder_open(struct state *state, struct event_log *log);
/* Goes on to a later commit. `reader` gives the bytes after the last result's `length`. Once a
 * result is not whole, it is the last. */
struct decoding decoder_continue(struct decoder *decoder, struct slot_reader reader,
                                 uint64_t commit);
void decoder_close(struct decoder *decoder);
