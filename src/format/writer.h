/* Encodes changes to a state as trace records.
 *
 * Change the state first and then call the matching function: if the record does not fit in the
 * current slot, a checkpoint of the state is written in its place. Failures show in `sink.error`.
 * The caller serialises all access.
 */
#pragma once

#include "format/shapes.h"
#include "format/sink.h"
#include "state/state.h"

/* Carries the step that holds the run's peak from slot to slot, at no cost to an event.
 *
 * Now and then a step's end is followed by a list of the live blocks, from which records can be
 * replayed with no checkpoint. The bytes from the latest list to the end of the peak step are
 * copied into each later checkpoint. A slot ends early, with a step, so that the next step is not
 * split. Offsets are in the file.
 */
struct peak_keeper {
    struct excerpt kept; /* its length is 0 if the step is lost */
    uint64_t kept_end_ns;
    bool has_list; /* in this slot. A recording begins with no blocks, which is as good. */
    struct block_list {
        uint64_t offset, checksum, time_ns;
    } first_list, latest_list;
    uint64_t step_offset; /* of the step that has not ended */
    bool slot_runs_to_limit;
};

struct writer {
    struct sink sink;
    const struct state *state;          /* borrowed */
    size_t strings, frames, sites;      /* how many the current slot defines */
    uint64_t addresses[POOL_COUNT];     /* the last one written, which the next is relative to */
    uint64_t kernel_start_ns, clock_ns; /* likewise */
    struct peak_keeper peak;
    uint32_t told_lots[SHAPE_SLOTS]; /* 1 more than the lot whose shape a reader has there; or 0 */
};

/* Takes a zeroed writer, which writes nothing unless its sink is opened. */
void writer_init(struct writer *writer, const struct state *state);

/* For a sink that was opened after the state had begun to change. */
void writer_catch_up(struct writer *writer);

/* After a failure, makes the file one checkpoint, if it was only of the wrong size. That loses
 * all events, also the peak step's. Returns whether the writing goes on. */
bool writer_start_over(struct writer *writer);

/* The lot that a reader may take such a block to be of, or NO_ID. Its id may have been given up. */
static inline uint32_t writer_told_lot(const struct writer *writer, uint32_t site, uint64_t size) {
    return writer->told_lots[shape_slot(site, size)] - 1;
}

/* Unless the told lot is the right one, call this before a tensor block is added to the state. */
void writer_tell_lot(struct writer *writer, uint32_t site, uint64_t size, uint32_t lot);

void writer_allocated(struct writer *writer, uint32_t site, enum pool pool, uint64_t address,
                      uint64_t size);
void writer_freed(struct writer *writer, enum pool pool, uint64_t address);
void writer_launched(struct writer *writer, uint32_t site);
/* `launches_ago` is 1 for the latest launch, and 0 if the launch is not known. */
void writer_kernel_ran(struct writer *writer, uint32_t site, uint32_t launches_ago,
                       uint64_t start_ns, uint64_t ns);
void writer_clock_read(struct writer *writer, uint64_t time_ns);
void writer_refused(struct writer *writer, const struct refusal *refusal);
void writer_backward_changed(struct writer *writer);
void writer_stepped(struct writer *writer, const struct step *step);
/* For a step that history_extend_sample has taken. */
void writer_step_repeated(struct writer *writer, const struct step *step);
void writer_noted(struct writer *writer, uint32_t key, const void *bytes, size_t length);
