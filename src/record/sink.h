/* The trace file, written through a shared mapping so that it outlives `kill -9`.
 *
 * It has two slots. One is current; the other is filled with a checkpoint and then takes over.
 * The caller serialises all access.
 */
#pragma once

#include "record/format.h"

#include <stdbool.h>

enum { SINK_WINDOW_SIZE = 256 * 1024 };

struct sink {
    int fd;    /* borrowed: whoever opened the file closes it */
    int error; /* the errno of the first failure, after which nothing is written */
    struct trace_header *header;
    uint8_t *window;
    uint64_t window_start; /* its offset in the file */
    uint64_t slot_size, generation;
    uint64_t slot_start, length; /* of the slot being written */
    struct checksum checksum;
};

/* Takes an empty file. A `cap` of 0 sets no bound. False on failure, with `error` set. */
bool sink_open(struct sink *sink, int fd, uint64_t cap);

static inline bool sink_has_room(const struct sink *sink, uint64_t length) {
    return sink->slot_size == 0 || sink->length + length <= sink->slot_size;
}

/* Past the end of the slot this fails with ENOBUFS. Readers see nothing until a commit. */
void sink_write(struct sink *sink, const void *bytes, size_t length);
void sink_commit(struct sink *sink);

/* For short records, which can be encoded in place: where the next `length` bytes go, or NULL if
 * they must pass through sink_write. Say how many were used with sink_advance. */
static inline uint8_t *sink_place(const struct sink *sink, size_t length) {
    uint64_t offset = sink->slot_start + sink->length - sink->window_start;
    bool fits = sink->window && offset <= SINK_WINDOW_SIZE - length && sink_has_room(sink, length);
    return fits && !sink->error ? sink->window + offset : NULL;
}

static inline void sink_advance(struct sink *sink, const uint8_t *written, size_t length) {
    checksum_add(&sink->checksum, written, length);
    sink->length += length;
}

/* Directs writes to the start of the other slot, which the next commit makes current. */
void sink_switch_slot(struct sink *sink);

void sink_close(struct sink *sink, enum trace_status status);
