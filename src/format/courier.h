/* A thread that takes a trace's bytes to its file, so that the job does not wait for a server.
 *
 * The functions need the lock that courier_start was given, unless they say otherwise. The thread
 * takes that lock only to fetch what is waiting.
 */
#pragma once

#include "base/array.h"
#include "base/spinlock.h"
#include "format/format.h"
#include "format/storage.h"

#include <pthread.h>

/* Bytes for one place in the file, and the header that follows once they are there. */
struct parcel {
    uint64_t offset;
    size_t length;
    uint64_t source; /* where the file has the bytes already; 0 if they are in the batch */
    uint8_t header[TRACE_HEADER_SIZE];
};

struct batch {
    ARRAY(struct parcel) parcels;
    ARRAY(uint8_t) bytes; /* theirs, end to end */
};

struct courier {
    spinlock *lock;
    void (*collect)(void *context); /* runs under the lock, before each round */
    void *context;
    struct batch waiting;

    pthread_mutex_t busy; /* guards these three, and is taken only under the lock */
    struct storage *storage;
    struct batch carried;
    uint64_t file_size;

    atomic_int error;           /* of the first failed write, after which all is dropped */
    _Atomic uint64_t allowance; /* the storage's, as last seen */
    atomic_bool is_running;
    pthread_t thread;
};

/* Takes a zeroed courier, and borrows the storage. These three return 0 or an errno. */
int courier_start(struct courier *courier, struct storage *storage, spinlock *lock,
                  void (*collect)(void *context), void *context);
int courier_add(struct courier *courier, uint64_t offset, const void *bytes, size_t length,
                const struct trace_header *header);
/* As storage_copy, once all that was added before is in the file. */
int courier_add_copy(struct courier *courier, uint64_t source, size_t length, uint64_t offset,
                     const struct trace_header *header);

/* Writes what is waiting on this thread. The storage is then the caller's until it lets go of the
 * lock. Returns `error`. It may be called on a courier that has stopped, or never started. */
int courier_drain(struct courier *courier);

/* Ends the thread. Call it without the lock. */
void courier_stop(struct courier *courier);

void courier_release(struct courier *courier);
