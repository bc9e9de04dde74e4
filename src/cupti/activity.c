#include "cupti/activity.h"

#include "cupti/buffers.h"
#include "cupti/crosscheck.h"
#include "cupti/launches.h"
#include "cupti/library.h"
#include "cupti/pool_sizes.h"
#include "cupti/records.h"
#include "cupti/window.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum {
    VERSION_12_0 = 18,
    VERSION_12_9 = 27, /* the first that survives being given no buffer */
    VERSION_12_LAST = 99,
    VERSION_13_0 = 130000,
    VERSION_14_0 = 140000,
};

enum {
    LAUNCHES_PER_LOOK = 64,    /* at the window; also how many may be under way as it moves */
    KERNELS_PER_REPLAY = 1000, /* a guess, which serves until a graph's records have come */
};

/* Once records are on, `switching` guards `enabled` and the window. A callback only tries it. */
static pthread_mutex_t switching = PTHREAD_MUTEX_INITIALIZER;
static struct cupti_window window;
static atomic_bool window_can_move;
static unsigned window_moves;

static struct kind {
    int id;
    const char *refusal;
    bool enabled;
} kinds[] = {
    {.id = ABI_CUPTI_ACTIVITY_KIND_MEMORY_POOL,
     .refusal = "CUPTI refused to report memory pools, so their sizes may be out of date."},
    {.id = ABI_CUPTI_ACTIVITY_KIND_MEMORY2,
     .refusal = "CUPTI refused to give memory records, so its callbacks were not cross-checked."},
    {.id = ABI_CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
     .refusal = "CUPTI refused to give kernel records, so there are no GPU times."},
};
#define KINDS_END (kinds + sizeof kinds / sizeof *kinds)
#define KERNEL_KIND (KINDS_END - 1)

/* The buffer callbacks cannot be unregistered, so they may run at any time. One uses the reader
 * only if it finds `reading` set after it has counted itself. */
static struct cupti_reader reader;
static atomic_bool reading, in_forked_child;
static atomic_int readers_running;

static _Atomic(const char *) refusal;
static _Atomic uint64_t kernel_records, dropped_records, unjoined_records, memory_records;

static void on_buffer_wanted(uint8_t **buffer, size_t *bytes, size_t *most_records) {
    *buffer = in_forked_child ? NULL : cupti_buffers_lend();
    *bytes = *buffer ? CUPTI_BUFFER_BYTES : 0;
    *most_records = 0; /* as many as fit */
}

/* Reading CUPTI's count resets it. */
static void collect_dropped(void) {
    size_t dropped = 0;
    if (cupti_library.get_dropped_records(NULL, 0, &dropped) == ABI_CUPTI_SUCCESS)
        dropped_records += dropped;
}

static void on_buffer_filled(void *context, uint32_t stream, uint8_t *buffer, size_t bytes,
                             size_t valid_bytes) {
    (void)context, (void)stream, (void)bytes;
    if (in_forked_child || !cupti_buffers_take_back(buffer))
        return;
    readers_running++;
    if (reading && !cupti_library_failed) {
        struct cupti_totals found = cupti_records_read(&reader, buffer, valid_bytes);
        kernel_records += found.kernel_records;
        dropped_records += found.dropped_records;
        unjoined_records += found.unjoined_records;
        memory_records += found.memory_records;
        collect_dropped();
    }
    readers_running--;
    cupti_buffers_free(buffer);
}

static bool layouts_are_known(uint32_t version) {
    return (version >= VERSION_12_0 && version <= VERSION_12_LAST) ||
           (version >= VERSION_13_0 && version < VERSION_14_0);
}

/* Returns why there can be no records. Registering cannot be undone, so it comes last. */
static const char *prepare(void) {
    uint32_t version = 0;
    if (!cupti_library.has_activity)
        return "This libcupti lacks part of the activity API.";
    if (cupti_library.get_version(&version) != ABI_CUPTI_SUCCESS || !layouts_are_known(version))
        return "This CUPTI is neither 12 nor 13, so its activity records cannot be read.";
    if (!cupti_clock_measure(&reader.started))
        return "CUPTI does not tell its time, as when another tool uses its newer interface.";
    cupti_buffers_restart(version >= VERSION_12_9);
    if (cupti_library.register_buffer_callbacks(on_buffer_wanted, on_buffer_filled) !=
        ABI_CUPTI_SUCCESS)
        return "CUPTI refused to deliver activity records.";
    return NULL;
}

void cupti_activity_reset(void) {
    refusal = NULL;
    kernel_records = dropped_records = unjoined_records = memory_records = 0;
    cupti_launches_reset();
    cupti_crosscheck_reset();
    cupti_pool_sizes_clear();
}

/* A GPU writes its kernels' times to buffers of 3.2 MB, from 3 to 250 of them, and by default those
 * take the job's device memory. Where this is refused, as under confidential computing, they do. */
static void keep_times_on_host(void) {
    cupti_library.set_attribute(ABI_CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED,
                                &(size_t){sizeof(uint8_t)}, &(uint8_t){1});
}

static bool enable(struct kind *kind) {
    kind->enabled = cupti_library.enable_activity(kind->id) == ABI_CUPTI_SUCCESS;
    if (!kind->enabled)
        refusal = kind->refusal;
    return kind->enabled;
}

static void disable(struct kind *kind) {
    if (kind->enabled && !cupti_library_failed)
        cupti_library.disable_activity(kind->id);
    kind->enabled = false;
}

void cupti_activity_start(const struct driver_sink *sink, bool kernels, bool in_window) {
    reader = (struct cupti_reader){.sink = *sink, .kernels = kernels};
    const char *problem = prepare();
    if (problem) {
        refusal = problem;
        return;
    }
    cupti_library.get_dropped_records(NULL, 0, &(size_t){0}); /* an earlier user's */
    cupti_crosscheck_expect_records(true);
    reading = true;
    window = (struct cupti_window){0};
    window_moves = 0;
    if (kernels)
        keep_times_on_host();
    for (struct kind *kind = kinds; kind < KERNEL_KIND; kind++)
        enable(kind);
    if (kernels && enable(KERNEL_KIND)) {
        cupti_launches_open();
        window_can_move = in_window;
    }
}

static void flush(uint32_t flags) {
    if (cupti_library_failed)
        return;
    if (cupti_library.flush_activity(flags) != ABI_CUPTI_SUCCESS)
        refusal = "CUPTI failed to hand over its activity records, so some are missing.";
    collect_dropped();
}

void cupti_activity_flush(void) {
    if (reading)
        flush(0);
}

static void move_window_locked(void) {
    struct cupti_launch_counts timed = cupti_launches_counts();
    uint64_t guess = timed.launches + timed.replays * KERNELS_PER_REPLAY;
    uint64_t known = kernel_records + dropped_records;
    struct cupti_progress now = {guess > known ? guess : known, reader.sink.training_steps()};
    bool is_open = cupti_window_advance(&window, now);
    if (is_open == KERNEL_KIND->enabled)
        return;
    window_moves++;
    cupti_launches_set_timed(is_open && enable(KERNEL_KIND));
    if (!is_open)
        disable(KERNEL_KIND);
    window_can_move = window.phase != WINDOW_OVER && is_open == KERNEL_KIND->enabled;
    if (!window_can_move)
        cupti_launches_timing_is_over();
}

static bool look_is_due(void) {
    static _Atomic uint64_t launches, replays_seen;
    uint64_t replays = cupti_launches_counts().replays;
    if (replays != replays_seen) {
        replays_seen = replays;
        return true;
    }
    /* Threads may lose one another's counts, which only puts a look off. */
    uint64_t count = atomic_load_explicit(&launches, memory_order_relaxed);
    atomic_store_explicit(&launches, count + 1, memory_order_relaxed);
    return count % LAUNCHES_PER_LOOK == 0;
}

void cupti_activity_tend(bool after_launch) {
    if (after_launch && window_can_move && look_is_due() &&
        pthread_mutex_trylock(&switching) == 0) {
        if (window_can_move && !cupti_library_failed)
            move_window_locked();
        pthread_mutex_unlock(&switching);
    }
    /* CUPTI 13 takes a buffer for each thread and returns only full ones, so those of quiet or
     * ended threads would pile up, and DataParallel starts new threads at every step. */
    if (cupti_buffers_want_flush() || cupti_launches_want_flush())
        cupti_activity_flush();
}

bool cupti_activity_end(void) {
    if (!reading)
        return false;
    pthread_mutex_lock(&switching);
    window_can_move = false;
    pthread_mutex_unlock(&switching);
    /* Other threads may go on launching, but these launches are sure to have a record. */
    uint64_t launches = cupti_launches_counts().launches;
    flush(0);
    for (struct kind *kind = kinds; kind < KINDS_END; kind++)
        disable(kind);
    cupti_launches_set_timed(false);
    flush(ABI_CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    reading = false;
    while (readers_running)
        sched_yield();
    /* Nothing else shows that our buffer callbacks were replaced, or our kinds disabled. */
    uint64_t under_way = (uint64_t)window_moves * LAUNCHES_PER_LOOK;
    if (!refusal && launches > cupti_launches_counts().records + dropped_records + under_way)
        refusal = "Some launches have no GPU time. Another tool, such as torch.profiler, may have "
                  "taken CUPTI's activity records.";
    cupti_launches_close();
    cupti_crosscheck_expect_records(false);
    return true;
}

void cupti_activity_explain(const char *reason) {
    refusal = reason;
}

struct cupti_totals cupti_activity_totals(void) {
    return (struct cupti_totals){
        .activity_refusal = refusal,
        .kernel_records = kernel_records,
        .dropped_records = dropped_records,
        .unjoined_records = unjoined_records,
        .memory_records = memory_records,
        .memory_mismatches = cupti_crosscheck_mismatches(),
    };
}

void cupti_activity_abandon_in_child(void) {
    in_forked_child = true;
}
