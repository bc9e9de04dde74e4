#include "format/courier.h"

#include "format/scan_request.h"

#include <errno.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/stat.h>

enum {
    NAP_NS = 10 * 1000 * 1000,
    ROUNDS_TO_REVIEW = 100,
    ROUNDS_TO_HEARTBEAT = 500, /* python/tensorblame/formats/tbt/liveness.py waits far longer */
    MOST_WAITING = 8 << 20,
};

/* Needs `busy`. A header goes last, so that it never promises bytes that the file lacks. */
static void deliver(struct courier *courier, struct batch *batch) {
    const uint8_t *bytes = batch->bytes.at;
    for (size_t i = 0; i < batch->parcels.count && !courier->error; i++) {
        const struct parcel *parcel = &batch->parcels.at[i];
        int error =
            parcel->source
                ? storage_copy(courier->storage, parcel->source, parcel->length, parcel->offset)
                : storage_write(courier->storage, bytes, parcel->length, parcel->offset);
        if (!error && parcel->length)
            courier->file_size = MAX(courier->file_size, parcel->offset + parcel->length);
        courier->error =
            error ? error : storage_write(courier->storage, parcel->header, TRACE_HEADER_SIZE, 0);
        if (!parcel->source)
            bytes += parcel->length;
    }
    batch->parcels.count = batch->bytes.count = 0;
}

static void *make_rounds(void *context) {
    struct courier *courier = context;
    for (unsigned round = 1; courier->is_running; round++) {
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
        spinlock_take(courier->lock);
        courier->collect(courier->context);
        pthread_mutex_lock(&courier->busy);
        struct batch empty = courier->carried;
        courier->carried = courier->waiting;
        courier->waiting = empty;
        spinlock_release(courier->lock);

        deliver(courier, &courier->carried);
        if (round % ROUNDS_TO_REVIEW == 0) {
            courier->allowance = storage_allowance(courier->storage, courier->file_size, false);
            scan_request_collect(storage_fd(courier->storage));
        }
        if (round % ROUNDS_TO_HEARTBEAT == 0) /* tells other machines that the writer lives */
            futimens(storage_fd(courier->storage), NULL);
        pthread_mutex_unlock(&courier->busy);
    }
    return NULL;
}

int courier_start(struct courier *courier, struct storage *storage, spinlock *lock,
                  void (*collect)(void *context), void *context) {
    *courier = (struct courier){.lock = lock,
                                .collect = collect,
                                .context = context,
                                .busy = PTHREAD_MUTEX_INITIALIZER,
                                .storage = storage,
                                .allowance = storage_allowance(storage, 0, false),
                                .is_running = true};
    sigset_t all, before; /* signals are the program's to handle */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&courier->thread, NULL, make_rounds, courier);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    courier->is_running = !error;
    return error;
}

/* Whether bytes for that offset can join the batch's last parcel. */
static bool ends_at(const struct batch *batch, uint64_t offset) {
    if (batch->parcels.count == 0)
        return false;
    const struct parcel *last = &batch->parcels.at[batch->parcels.count - 1];
    return !last->source && last->offset + last->length == offset;
}

int courier_add(struct courier *courier, uint64_t offset, const void *bytes, size_t length,
                const struct trace_header *header) {
    struct batch *batch = &courier->waiting;
    if (batch->bytes.count + length > MOST_WAITING && courier_drain(courier))
        return courier->error;
    bool continues = ends_at(batch, offset);
    if (!ARRAY_RESERVE(batch->bytes, batch->bytes.count + length + 1) ||
        !(continues || ARRAY_PUSH(batch->parcels, (struct parcel){.offset = offset})))
        return ENOMEM;
    struct parcel *last = &batch->parcels.at[batch->parcels.count - 1];
    memcpy(batch->bytes.at + batch->bytes.count, bytes, length);
    batch->bytes.count += length;
    last->length += length;
    memcpy(last->header, header, TRACE_HEADER_SIZE);
    return 0;
}

int courier_add_copy(struct courier *courier, uint64_t source, size_t length, uint64_t offset,
                     const struct trace_header *header) {
    struct parcel parcel = {.offset = offset, .length = length, .source = source};
    memcpy(parcel.header, header, TRACE_HEADER_SIZE);
    return ARRAY_PUSH(courier->waiting.parcels, parcel) ? 0 : ENOMEM;
}

int courier_drain(struct courier *courier) {
    if (courier->storage) {
        pthread_mutex_lock(&courier->busy);
        deliver(courier, &courier->waiting);
        pthread_mutex_unlock(&courier->busy);
    }
    return courier->error;
}

void courier_stop(struct courier *courier) {
    if (atomic_exchange(&courier->is_running, false))
        pthread_join(courier->thread, NULL);
}

static void release_batch(struct batch *batch) {
    ARRAY_RELEASE(batch->parcels);
    ARRAY_RELEASE(batch->bytes);
}

void courier_release(struct courier *courier) {
    release_batch(&courier->waiting);
    release_batch(&courier->carried);
}
