/* The trace file, written through a shared mapping so that it outlives `kill -9`.
 *
 * It has two slots. One is current; the other is filled with a checkpoint and then takes over.
 * Where files cannot be mapped, the window and the header are private memory, and reach the file
 * when the window moves and at sink_flush. The caller serialises all access, and has one sink
 * open at a time.
 */
#pragma once

#include "record/format.h"

#include <stdatomic.h>
#include <stdbool.h>

enum { SINK_WINDOW_SIZE = 256 * 1024 };

struct sink {
    uint8_t *next;            /* where the next byte goes */
    size_t room;              /* from there to the end of the window or slot; 0 after a failure */
    uint64_t length;          /* of the slot being written */
    uint64_t checksum;        /* the caller keeps it current */
    _Atomic uint64_t *commit; /* that slot's word in the header */
    int error;                /* the errno of the first failure, after which nothing is written */
    int fd;                   /* borrowed: whoever opened the file closes it */
    bool is_mapped;
    struct trace_header *header;
    uint8_t *window, *unflushed;
    uint64_t window_start; /* its offset in the file */
    uint64_t slot_size, slot_start;
    uint32_t generation, published_generation;
};

/* Takes an empty file. A `cap` of 0 sets no bound. False on failure, with `error` set. */
bool sink_open(struct sink *sink, int fd, uint64_t cap);

void sink_fail(struct sink *sink, int error);

static inline bool sink_has_room(const struct sink *sink, uint64_t length) {
    return sink->slot_size == 0 || sink->length + length <= sink->slot_size;
}

/* Past the end of the slot this fails with ENOBUFS. Readers see nothing until a commit. */
void sink_write(struct sink *sink, const void *bytes, size_t length);

/* For bytes that were put at `next` directly. */
static inline void sink_advance(struct sink *sink, size_t length) {
    sink->next += length;
    sink->room -= length;
    sink->length += length;
}

/* Not after a failure, which may have left half a record. */
static inline void sink_commit(struct sink *sink) {
    atomic_store_explicit(sink->commit, commit_word(sink->length, sink->checksum),
                          memory_order_release);
}

/* Makes the slot being written current, and sees to it that what is committed is in the file. */
void sink_flush(struct sink *sink);

/* Directs writes to the start of the other slot. */
void sink_switch_slot(struct sink *sink);

/* Takes flags of `trace_status`. After a failure it may be called again, with other flags. */
void sink_close(struct sink *sink, unsigned status);
