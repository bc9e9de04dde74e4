/* The two slots of a trace file. One is current; the other is filled with a checkpoint and then
 * takes over. Their size follows what the storage allows.
 *
 * On a local file system, bytes go through a shared mapping, and so outlive `kill -9`. Elsewhere
 * the window and the header are private memory, which a courier takes to the file. All calls need
 * the lock that sink_open was given. One sink is open at a time, and a zeroed one writes nothing.
 */
#pragma once

#include "format/courier.h"

enum { SINK_WINDOW_SIZE = 256 * 1024 };

struct sink {
    uint8_t *next;            /* where the next byte goes */
    size_t room;              /* that can be written there with no further call */
    uint64_t length;          /* of the slot being written */
    uint64_t checksum;        /* the caller keeps it current */
    _Atomic uint64_t *commit; /* that slot's word in the header */
    int error;                /* the errno of a failure, until sink_resume or sink_give_up */
    int gave_up_with;
    bool is_writing, is_mapped;
    bool only_counts; /* `length` grows, and no byte goes anywhere */
    struct trace_header *header;
    uint8_t *window, *unsent;
    uint64_t slot_start, limit; /* of the slot being written: its offset, and its greatest length */
    uint64_t held;              /* the size of the file, which may be allocated ahead */
    uint64_t allowance, ceiling; /* for the file: now, and ever since it found no room */
    uint32_t generation, published_generation;
    struct storage storage;
    struct courier courier;
};

struct sink_request {
    int fd; /* of an empty file; it stays the caller's */
    struct placement placement;
    uint64_t cap; /* 0 asks for every event */
    bool may_map; /* the caller has seen to the hooks that bus_errors.h needs */
};

/* Takes a zeroed sink. Returns 0 or an errno, after which it needs no closing. */
int sink_open(struct sink *sink, const struct sink_request *request, spinlock *lock);

void sink_fail(struct sink *sink, int error);

static inline bool sink_has_room(const struct sink *sink, uint64_t length) {
    return sink->length + length <= sink->limit;
}

/* Past the limit this fails with ENOBUFS. Readers see nothing until a commit. */
void sink_write(struct sink *sink, const void *bytes, size_t length);

/* Appends bytes of the slot that is still current, which begin at `source` in the file, to the slot
 * that has been begun. They pass through no memory of the sink's. Check first that there is room.
 */
void sink_copy(struct sink *sink, uint64_t source, uint64_t length);

/* Where in the file the next byte goes. */
static inline uint64_t sink_position(const struct sink *sink) {
    return sink->slot_start + sink->length;
}

/* For bytes that were put at `next` directly. */
static inline void sink_advance(struct sink *sink, size_t length) {
    sink->next += length;
    sink->room -= length;
    sink->length += length;
}

/* Only while it is writing, as a failure may have left half a record. */
static inline void sink_commit(struct sink *sink) {
    atomic_store_explicit(sink->commit, commit_word(sink->length, sink->checksum),
                          memory_order_release);
}

/* Directs writes to the start of the other slot, which sink_publish then makes current. */
void sink_switch_slot(struct sink *sink);
void sink_publish(struct sink *sink);

/* Call it between records, a few times a second. It fails with EFBIG if the file must shrink. */
void sink_review(struct sink *sink);

/* Waits until what is committed is in the file. The storage is then the caller's. */
void sink_flush(struct sink *sink);

/* Whether the failure is one that a file of another size may mend. */
bool sink_lacks_space(const struct sink *sink);

/* After such a failure, begins slot 0 or 1 for a checkpoint of exactly that size, even if that slot
 * is current. False, with the failure still in place, if it cannot fit. */
bool sink_resume(struct sink *sink, unsigned slot, uint64_t size);

/* Gives back all that lies beyond the first slot, which must be current. */
void sink_trim(struct sink *sink);

/* Marks the trace as incomplete, and writes no more until it is closed. */
void sink_give_up(struct sink *sink, int error);

/* Call courier_stop first. Takes flags of `trace_status`, and returns `gave_up_with`. */
int sink_close(struct sink *sink, unsigned status);
