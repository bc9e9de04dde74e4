/* CUPTI's activity buffers. Their callbacks and the enabled kinds belong to the whole process.
 *
 * A driver call queues its records, and they enter a buffer before its EXIT callback. Its kernels
 * finish after that callback. A worker thread delivers full buffers. */
#include "sim.h"

#include <pthread.h>
#include <stdatomic.h>

#define KIND_LIMIT 128
#define FIRST_TO_SURVIVE_NO_BUFFER 27
#define FIRST_WITH_THREAD_BUFFERS 130000

struct buffer {
    uint8_t *start;
    size_t bytes, valid, records, most_records;
    uint64_t thread; /* 0 if all threads share it */
    size_t unfinished;
    bool full;
    struct buffer *next;
};

struct unfinished {
    CUpti_Activity *record;
    struct buffer *buffer;
    uint64_t thread; /* 0 once its launch has returned */
    struct unfinished *next;
};

struct queued {
    struct queued *next;
    uint64_t record[];
};

/* `lock` guards the lists and is held while a buffer is asked for. `delivery` comes before it, and
 * is held while one is handed over. So a tool that calls CUPTI under its own lock can deadlock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, delivery = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t buffer_ready = PTHREAD_COND_INITIALIZER;
static struct buffer *buffers;        /* newest first, so that delivery is out of order */
static struct unfinished *unfinished; /* kernel records */
static bool kernels_held;

static _Atomic(CUpti_BuffersCallbackRequestFunc) request;
static _Atomic(CUpti_BuffersCallbackCompleteFunc) complete;
static atomic_bool enabled[KIND_LIMIT];
static atomic_size_t dropped, to_drop;

static _Thread_local struct queued *queue, **queue_end;
static _Thread_local bool in_buffer_callback, has_unfinished;

/* Unlike pthread_self, never reused. */
static uint64_t this_thread(void) {
    static _Atomic uint64_t last;
    static _Thread_local uint64_t number;
    return number ? number : (number = ++last);
}

static uint32_t version(void) {
    uint32_t found;
    cuptiGetVersion(&found);
    return found;
}

/* ---- Delivery ---- */

enum selection { FULL, COMPLETE, ALL };

static struct buffer **find_locked(enum selection selection) {
    for (struct buffer **place = &buffers; *place; place = &(*place)->next)
        if (selection == ALL || (!(*place)->unfinished && (selection != FULL || (*place)->full)))
            return place;
    return NULL;
}

/* Kernels that are forced out before they finish have no times, and never get a second record. */
static void give_up_on_kernels_locked(struct buffer *buffer) {
    for (struct unfinished **place = &unfinished, *kernel; (kernel = *place);) {
        if (kernel->buffer != buffer) {
            place = &kernel->next;
            continue;
        }
        record_erase_times(kernel->record);
        *place = kernel->next;
        free(kernel);
    }
}

static struct buffer *take(enum selection selection) {
    struct buffer *taken = NULL, **end = &taken;
    pthread_mutex_lock(&lock);
    for (struct buffer **place; (place = find_locked(selection)); end = &(*end)->next) {
        *end = *place;
        *place = (*end)->next;
        (*end)->next = NULL;
        give_up_on_kernels_locked(*end);
    }
    pthread_mutex_unlock(&lock);
    return taken;
}

/* Each goes to whoever registered last, which need not be who lent it. */
static void deliver(enum selection selection) {
    pthread_mutex_lock(&delivery);
    in_buffer_callback = true;
    for (struct buffer *buffer = take(selection), *next; buffer; buffer = next) {
        complete(NULL, 0, buffer->start, buffer->bytes, buffer->valid);
        next = buffer->next;
        free(buffer);
    }
    in_buffer_callback = false;
    pthread_mutex_unlock(&delivery);
}

static void *deliver_full_buffers(void *unused) {
    for (;;) {
        pthread_mutex_lock(&lock);
        while (!find_locked(FULL))
            pthread_cond_wait(&buffer_ready, &lock);
        pthread_mutex_unlock(&lock);
        deliver(FULL);
    }
    return unused;
}

static void start_worker(void) {
    pthread_t worker;
    if (pthread_create(&worker, NULL, deliver_full_buffers, NULL) != 0)
        die("cannot start CUPTI's worker thread");
}

static void mark_full_locked(struct buffer *buffer) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_worker);
    buffer->full = true;
    pthread_cond_signal(&buffer_ready);
}

/* ---- Filling ---- */

static bool has_room(const struct buffer *buffer, size_t bytes) {
    return buffer->valid + bytes <= buffer->bytes &&
           (!buffer->most_records || buffer->records < buffer->most_records);
}

static struct buffer *ask_for_buffer_locked(uint64_t thread) {
    struct buffer given = {.thread = thread, .next = buffers};
    in_buffer_callback = true;
    request(&given.start, &given.bytes, &given.most_records);
    in_buffer_callback = false;
    if (!given.start && version() < FIRST_TO_SURVIVE_NO_BUFFER)
        die("CUPTI was given no buffer, which can crash it before 12.9");
    if ((uintptr_t)given.start % 8)
        die("an activity buffer is not aligned to 8 bytes");
    return given.start ? buffers = memcpy(must_allocate(sizeof given), &given, sizeof given) : NULL;
}

static struct buffer *buffer_with_room_locked(size_t bytes) {
    uint64_t thread = version() >= FIRST_WITH_THREAD_BUFFERS ? this_thread() : 0;
    struct buffer *buffer = buffers;
    while (buffer && (buffer->full || buffer->thread != thread))
        buffer = buffer->next;
    if (buffer && has_room(buffer, bytes))
        return buffer;
    if (buffer)
        mark_full_locked(buffer);
    buffer = request ? ask_for_buffer_locked(thread) : NULL;
    return buffer && has_room(buffer, bytes) ? buffer : NULL;
}

static void write_locked(const CUpti_Activity *record) {
    size_t bytes = record_bytes(record->kind);
    struct buffer *buffer = to_drop ? NULL : buffer_with_room_locked(bytes);
    if (!buffer) {
        to_drop -= to_drop > 0;
        dropped++;
        return;
    }
    CUpti_Activity *written = memcpy(buffer->start + buffer->valid, record, bytes);
    buffer->valid += bytes;
    buffer->records++;
    if (record_is_kernel(record)) {
        struct unfinished *kernel = must_allocate(sizeof *kernel);
        *kernel = (struct unfinished){written, buffer, this_thread(), unfinished};
        unfinished = kernel;
        buffer->unfinished++;
        has_unfinished = true;
    }
}

bool activity_is_enabled(CUpti_ActivityKind kind) {
    return enabled[kind];
}

void *activity_queue(CUpti_ActivityKind kind) {
    if (!enabled[kind])
        return NULL;
    struct queued *added = must_allocate(sizeof *added + record_bytes(kind));
    memcpy(added->record, &kind, sizeof kind);
    *(queue ? queue_end : &queue) = added;
    queue_end = &added->next;
    return added->record;
}

void activity_write_queued(void) {
    if (!queue)
        return;
    pthread_mutex_lock(&lock);
    for (struct queued *first; (first = queue); free(first)) {
        const CUpti_Activity *record = (const CUpti_Activity *)first->record;
        if (enabled[record->kind])
            write_locked(record);
        queue = first->next;
    }
    pthread_mutex_unlock(&lock);
}

static void finish_locked(uint64_t thread) {
    for (struct unfinished **place = &unfinished, *kernel; (kernel = *place);) {
        if (kernel->thread == thread && !kernels_held) {
            if (--kernel->buffer->unfinished == 0 && kernel->buffer->full)
                pthread_cond_signal(&buffer_ready);
            *place = kernel->next;
            free(kernel);
            continue;
        }
        if (kernel->thread == thread)
            kernel->thread = 0;
        place = &kernel->next;
    }
}

void activity_finish_kernels(void) {
    if (!has_unfinished)
        return;
    has_unfinished = false;
    pthread_mutex_lock(&lock);
    finish_locked(this_thread());
    pthread_mutex_unlock(&lock);
}

void activity_finalize(void) {
    for (size_t kind = 0; kind < KIND_LIMIT; kind++)
        enabled[kind] = false;
}

/* ---- CUPTI's calls ---- */

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc new_request,
                                           CUpti_BuffersCallbackCompleteFunc new_complete) {
    CUPTI_ENTRY(0);
    if (!new_request || !new_complete)
        return CUPTI_ERROR_INVALID_PARAMETER;
    complete = new_complete;
    request = new_request;
    return CUPTI_SUCCESS;
}

static CUptiResult set_enabled(CUpti_ActivityKind kind, bool on) {
    if (kind == CUPTI_ACTIVITY_KIND_INVALID || kind >= CUPTI_ACTIVITY_KIND_COUNT)
        return CUPTI_ERROR_INVALID_KIND;
    enabled[kind] = on;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    CUPTI_ENTRY(kind);
    return set_enabled(kind, true);
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    CUPTI_ENTRY(kind);
    return set_enabled(kind, false);
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    CUPTI_ENTRY(flags);
    if (in_buffer_callback || in_resource_callback())
        die("a flush came from a callback other than an API callback, which may hang on a GPU");
    if (!complete)
        return CUPTI_ERROR_INVALID_OPERATION;
    deliver(flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED ? ALL : COMPLETE);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    (void)context, (void)stream;
    CUPTI_ENTRY(0);
    if (!count)
        return CUPTI_ERROR_INVALID_PARAMETER;
    *count = atomic_exchange(&dropped, 0);
    return CUPTI_SUCCESS;
}

/* ---- For python/gpusim_oracle.py ---- */

void gpusim_drop_records(size_t count) {
    pthread_mutex_lock(&lock);
    to_drop = count;
    pthread_mutex_unlock(&lock);
}

void gpusim_hold_kernels(int hold) {
    pthread_mutex_lock(&lock);
    kernels_held = hold;
    finish_locked(0);
    pthread_mutex_unlock(&lock);
}

int gpusim_activity_is_enabled(unsigned kind) {
    return kind < KIND_LIMIT && enabled[kind];
}

size_t gpusim_buffers_held(void) {
    size_t count = 0;
    pthread_mutex_lock(&lock);
    for (const struct buffer *buffer = buffers; buffer; buffer = buffer->next)
        count++;
    pthread_mutex_unlock(&lock);
    return count;
}
