#include "recorder/recorder.h"

#include "base/spinlock.h"
#include "base/thread_id.h"
#include "format/bus_errors.h"
#include "format/scan_request.h"
#include "format/totals.h"
#include "format/writer.h"
#include "pause/pause.h"
#include "recorder/foresight.h"
#include "recorder/host.h"
#include "recorder/pace.h"
#include "recorder/tracker.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>

/* CUPTI's buffers can hold back the records of about 100,000 kernels. */
enum { RECENT_LAUNCHES = 256 * 1024 };

/* Steps shorter than the first share one reading of host memory. So do those shorter than the
 * second, as long as they are together no more than this part of all steps so far. */
enum {
    SHORTEST_READING_GAP_NS = 1000 * 1000,
    LONGEST_READING_GAP_NS = 10 * 1000 * 1000,
    UNREAD_PART = 32
};

/* Between looks at the room that the trace has. */
enum { REVIEW_GAP_NS = 200 * 1000 * 1000 };

/* For the functions that every event runs: all they call is made part of them. */
#define HOT __attribute__((flatten, hot))

static spinlock lock;

/* Changed only under the lock, and read again there. The first read spares idle hooks the lock. */
static atomic_bool active;

/* Guarded by the lock. */
static struct recording {
    struct tracker tracker;
    bool open;
    bool must_reblock;     /* SIGBUS, on the thread that has the lock */
    bool keeps_all_events; /* as was asked for, so far */
    struct pace pace;
    unsigned backward_passes;
    struct writer writer;
    struct state state;
    struct host_gauge host;
    struct watch watch;
    uint64_t lowest_tensor_bytes, lowest_host_bytes; /* since the watch was set */
    uint64_t refusal_tick;                           /* of the step with the latest refusal */
    uint64_t started_ns, review_at_ns;
    uint64_t host_read_at_ns, host_read_at_tick;
    uint64_t step_host_bytes; /* as the last step gave them */
    uint32_t launches;        /* their count, which numbers them */
    id_array launch_sites;    /* by a launch's number, modulo RECENT_LAUNCHES */
    struct peak_meter meter;
    int64_t own_host_bytes; /* that our Python side has told of */
} recording;

static struct foresight foresight; /* likewise */

/* Needs the lock. Call it before the trace is written to, and the next one afterwards. */
static void expect_bus_errors(void) {
    if (recording.writer.sink.is_mapped &&
        atomic_load_explicit(&bus_errors_ready_thread, memory_order_relaxed) != this_thread_id())
        recording.must_reblock = bus_errors_unblock();
}

static void restore_signal_mask(void) {
    if (recording.must_reblock)
        bus_errors_reblock();
    recording.must_reblock = false;
}

static bool enter(void) {
    if (!atomic_load_explicit(&active, memory_order_relaxed))
        return false;
    spinlock_take(&lock);
    if (atomic_load_explicit(&active, memory_order_relaxed)) {
        expect_bus_errors();
        return true;
    }
    spinlock_release(&lock);
    return false;
}

/* A file that Python has opened in the place of a closed stderr is closed on exec. */
static void warn(const char *what, const char *cause) {
    if (fcntl(STDERR_FILENO, F_GETFD) == 0)
        dprintf(STDERR_FILENO, "tensorblame: %s (%s); the program goes on\n", what, cause);
}

static void warn_of_dropped_events(void) {
    if (recording.keeps_all_events && recording.writer.sink.generation > 0) {
        recording.keeps_all_events = false;
        warn("the trace keeps only the latest events", "there is too little room for all");
    }
}

static const char *cause_of(int error) {
    switch (error) {
    case ENOBUFS:
    case EFBIG:
        return "there is too little room for it";
    case EIO:
        return "it was cut short, or its file system failed";
    case EBADF:
        return "the program closed it, and it is no longer at its path";
    case ENOTSUP:
        return "SIGBUS can no longer be caught";
    default:
        return strerror(error);
    }
}

/* The recording outlives its trace, but not a lack of memory. */
static __attribute__((cold, noinline)) void leave_slowly(bool had_memory) {
    struct sink *sink = &recording.writer.sink;
    int error = sink->error;
    if (!had_memory) {
        active = false;
        sink_give_up(sink, ENOMEM);
        warn("recording stopped early", cause_of(ENOMEM));
    } else if (error && !writer_start_over(&recording.writer)) {
        sink_give_up(sink, error);
        recording.keeps_all_events = false;
        warn("the trace stopped early", cause_of(error));
    }
    restore_signal_mask();
    spinlock_release(&lock);
}

static void leave(bool had_memory) {
    if (!had_memory || recording.writer.sink.error || recording.must_reblock)
        leave_slowly(had_memory);
    else
        spinlock_release(&lock);
}

/* The child gives up the parent's recording as it stands; the lock may have been held. */
static void abandon_in_child(void) {
    active = false;
    spinlock_release(&lock);
    if (!recording.open)
        return;
    storage_close(&recording.writer.sink.storage);
    host_gauge_close(&recording.host);
    memset(&recording, 0, sizeof recording);
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, abandon_in_child);
}

static void release_recording(void) {
    host_gauge_close(&recording.host);
    tracker_release(&recording.tracker);
    peak_meter_release(&recording.meter);
    ARRAY_RELEASE(recording.launch_sites);
    state_release(&recording.state);
    memset(&recording, 0, sizeof recording);
}

static int open_recording(const struct sink_request *trace) {
    if (!state_init(&recording.state))
        return ENOMEM;
    writer_init(&recording.writer, &recording.state);
    int error = trace ? sink_open(&recording.writer.sink, trace, &lock) : 0;
    if (error)
        return error;
    recording.keeps_all_events = trace && trace->cap == 0;
    host_gauge_read(&recording.host);
    tracker_start(&recording.tracker);
    recording.watch = (struct watch){UINT64_MAX, UINT64_MAX, UINT64_MAX, STEP_KIND_COUNT};
    recording.started_ns = host_time_ns();
    active = recording.open = true;
    return 0;
}

int recorder_start(const struct sink_request *trace) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    spinlock_take(&lock);
    int error = recording.open ? EALREADY : open_recording(trace);
    if (!recording.open)
        release_recording();
    spinlock_release(&lock);
    return error;
}

int recorder_open_trace(const struct sink_request *trace) {
    if (!enter())
        return EINVAL;
    struct sink *sink = &recording.writer.sink;
    int error = sink->header || sink->gave_up_with ? EALREADY : sink_open(sink, trace, &lock);
    if (!error) {
        expect_bus_errors();
        writer_catch_up(&recording.writer);
    }
    leave(true);
    return error;
}

int recorder_stop(bool program_failed) {
    courier_stop(&recording.writer.sink.courier);
    spinlock_take(&lock);
    int error = 0;
    if (recording.open) {
        bool ran_out = !active, had_given_up = recording.writer.sink.gave_up_with;
        active = false;
        warn_of_dropped_events();
        expect_bus_errors();
        error = sink_close(&recording.writer.sink,
                           TRACE_ENDED | (program_failed ? TRACE_PROGRAM_FAILED : 0));
        if (error && !had_given_up)
            warn("the trace stopped early", cause_of(error));
        error = ran_out ? ENOMEM : error;
        restore_signal_mask();
        release_recording();
    }
    spinlock_release(&lock);
    return error;
}

bool recorder_is_active(void) {
    return atomic_load_explicit(&active, memory_order_relaxed);
}

bool recorder_has_courier(void) {
    return recording.writer.sink.courier.is_running;
}

void recorder_flush(void) {
    if (!enter())
        return;
    sink_flush(&recording.writer.sink);
    leave(true);
}

void recorder_trace_moved(const struct placement *placement) {
    if (!enter())
        return;
    sink_flush(&recording.writer.sink);
    recording.writer.sink.storage.placement = *placement;
    leave(true);
}

enum copied recorder_copy_totals(struct state *copy) {
    spinlock_take(&lock);
    enum copied copied = !recording.open || !totals_copy(copy, &recording.state) ? COPIED_NOTHING
                         : active                                                ? COPIED_ALL
                                                                                 : COPIED_BEGINNING;
    spinlock_release(&lock);
    return copied;
}

/* From here on, the static functions need the lock, and a false result means no memory. */

/* Our own tables must not pass for the program's growth. */
static uint64_t without_own_memory(uint64_t host_bytes) {
    uint64_t own = state_bytes(&recording.state) + ARRAY_BYTES(recording.launch_sites) +
                   nodes_bytes(&recording.tracker.nodes);
    own += recording.own_host_bytes > 0 ? (uint64_t)recording.own_host_bytes : 0;
    return host_bytes > own ? host_bytes - own : 0;
}

static __attribute__((cold, noinline)) void review_trace(uint64_t time_ns) {
    recording.review_at_ns = time_ns + REVIEW_GAP_NS;
    sink_review(&recording.writer.sink);
    warn_of_dropped_events();
}

static __attribute__((noinline, flatten)) uint64_t read_clock(void) {
    uint64_t time_ns = host_time_ns() - recording.started_ns;
    pace_clock_read(&recording.pace, time_ns);
    if (time_ns >= recording.review_at_ns)
        review_trace(time_ns);
    writer_clock_read(&recording.writer, time_ns);
    return time_ns;
}

/* Call it before the state changes, as it may write a checkpoint. */
static void count_event(void) {
    if (pace_count_event(&recording.pace))
        read_clock();
}

static uint64_t rise_above(uint64_t *lowest, uint64_t now) {
    *lowest = now < *lowest ? now : *lowest;
    return now - *lowest;
}

static void read_host_if_due(uint64_t time_ns) {
    uint64_t ticks = recording.tracker.ticks;
    bool is_many = ticks - recording.host_read_at_tick > ticks / UNREAD_PART;
    if (time_ns - recording.host_read_at_ns <
        (is_many ? SHORTEST_READING_GAP_NS : LONGEST_READING_GAP_NS))
        return;
    recording.host_read_at_ns = time_ns;
    recording.host_read_at_tick = ticks;
    host_gauge_read(&recording.host);
}

static __attribute__((noinline)) bool end_new_step(struct step step) {
    step.time_ns = read_clock();
    read_host_if_due(step.time_ns);
    recording.step_host_bytes = step.host_bytes = without_own_memory(recording.host.bytes);
    if (!history_add_step(&recording.state.history, &recording.state.ledger, step))
        return false;
    writer_stepped(&recording.writer, &step);
    const struct watch *watch = &recording.watch;
    uint64_t tensors = recording.state.ledger.tensor_bytes;
    if (++recording.tracker.ticks >= watch->tick || step.kind >= watch->step_kind ||
        rise_above(&recording.lowest_tensor_bytes, tensors) >= watch->tensor_rise ||
        rise_above(&recording.lowest_host_bytes, step.host_bytes) >= watch->host_rise ||
        scan_request_is_waiting())
        pause_request(PAUSE_STEP);
    return true;
}

/* A pass of a tight loop that has changed nothing needs no clock, no sample and no pause. */
static __attribute__((noinline, flatten)) bool end_step(void) {
    struct step step = {.number = recording.tracker.steps.count,
                        .time_ns = recording.writer.clock_ns,
                        .host_bytes = recording.step_host_bytes,
                        .kind = recording.tracker.steps.lead.kind,
                        .loop = recording.tracker.steps.lead.stack};
    if (step.kind != STEP_LOOP || recording.tracker.ticks + 1 >= recording.watch.tick ||
        !history_extend_sample(&recording.state.history, &recording.state.ledger, &step))
        return end_new_step(step);
    recording.tracker.ticks++;
    writer_step_repeated(&recording.writer, &step);
    return true;
}

/* The stack is NO_ID if there is no memory. Ends the step first if a loop has just gone round. */
static struct event_context context_of(struct thread *thread) {
    bool step_ended = false;
    struct event_context context =
        tracker_locate(&recording.tracker, &recording.state, thread, &step_ended);
    if (step_ended && !end_step())
        context.stack = NO_ID;
    return context;
}

static uint32_t find_site(struct event_context context, enum pool pool, int device) {
    context.space = space_of(pool == POOL_DRIVER_HANDLES ? POOL_DRIVER : pool, device);
    context.forward = pool <= POOL_CUDA_TENSORS ? context.forward : 0;
    return sites_find(&recording.tracker.sites, &recording.state, context);
}

static uint32_t find_lot(uint32_t site, uint64_t size, const struct shape *shape) {
    uint32_t lot = writer_told_lot(&recording.writer, site, size);
    if (__builtin_expect(!lots_matches(&recording.state.ledger.lots, lot, site, size, shape), 0)) {
        lot = lots_find(&recording.state.ledger, site, size, shape);
        writer_tell_lot(&recording.writer, site, size, lot);
    }
    return lot;
}

/* Call it at the end of an event. `lot` may be NO_ID. */
static void foresee(uint32_t site, uint64_t size, uint32_t lot) {
    const struct site *totals = &recording.state.ledger.sites.at[site];
    const void *level = stacks_latest_place();
    const void *used[FORESEEN_PLACES] = {
        level, recording.tracker.sites.latest, totals, &totals->total, totals, totals, totals};
    if (lot != NO_ID) {
        used[4] = &recording.writer.told_lots[shape_slot(site, size)];
        used[5] = &recording.state.ledger.lots.all.at[lot];
        used[6] = recording.state.ledger.lots.all.at[lot].shape.sizes;
    }
    foresee_next(&foresight, ((uint64_t)site << 40) + size + (uintptr_t)level, used);
}

static bool add_block(uint32_t site, enum pool pool, uint64_t address, uint64_t size,
                      const struct shape *shape) {
    count_event();
    if (site == NO_ID)
        return false;
    bool has_lot = pool <= POOL_CUDA_TENSORS && size >= SMALLEST_IN_LOT;
    uint32_t lot = has_lot ? find_lot(site, size, shape) : NO_ID;
    if (__builtin_expect(recording.meter.is_on, 0) &&
        !peak_meter_allocating(&recording.meter, &recording.state.ledger, site, pool, address,
                               size))
        return false;
    if (!ledger_allocate(&recording.state.ledger, site, pool, address, size, lot))
        return false;
    writer_allocated(&recording.writer, site, pool, address, size);
    foresee(site, size, lot);
    return true;
}

static void set_backward_passes(unsigned count) {
    recording.backward_passes = count;
    if (recording.state.ledger.in_backward != (count > 0)) {
        read_clock();
        recording.state.ledger.in_backward = count > 0;
        writer_backward_changed(&recording.writer);
    }
}

HOT void recorder_allocated(enum pool pool, int device, uint64_t address, uint64_t size) {
    if (!enter())
        return;
    blocks_prefetch(&recording.state.ledger.blocks, block_key(pool, address));
    struct thread *thread = threads_this();
    uint32_t site = find_site(context_of(thread), pool, device);
    leave(thread && add_block(site, pool, address, size, &thread->requested));
}

void recorder_reserved(enum pool pool, int device, uint64_t key, uint64_t size) {
    if (enter())
        leave(add_block(find_site(context_of(threads_this()), POOL_SEGMENTS, device), pool, key,
                        size, &UNKNOWN_SHAPE));
}

void recorder_adopt(enum pool pool, int device, uint64_t address, uint64_t size) {
    if (!enter())
        return;
    enum pool keyed_in = pool == POOL_SEGMENTS ? POOL_DRIVER : pool;
    struct event_context context = {.stack =
                                        stacks_marker(&recording.state, 0, "<before recording>")};
    leave(ledger_block(&recording.state.ledger, keyed_in, address).site != NO_ID ||
          add_block(find_site(context, pool, device), keyed_in, address, size, &UNKNOWN_SHAPE));
}

HOT void recorder_freed(enum pool pool, uint64_t address) {
    if (!enter())
        return;
    count_event();
    bool had_memory = __builtin_expect(!recording.meter.is_on, 1) ||
                      peak_meter_freeing(&recording.meter, &recording.state.ledger, pool, address);
    if (ledger_free(&recording.state.ledger, pool, address) != NO_ID)
        writer_freed(&recording.writer, pool, address);
    leave(had_memory);
}

void recorder_refused(enum pool pool, int device, uint64_t size, uint64_t reserved_bytes) {
    if (!enter())
        return;
    struct thread *thread = threads_this();
    struct refusal refusal = {
        .site = find_site(context_of(thread), pool, device),
        .count = recording.state.ledger.spaces[space_of(pool, device)].refusal.count + 1,
        .size = size,
        .reserved_bytes = reserved_bytes,
        .shape = thread ? thread->requested : UNKNOWN_SHAPE};
    recording.refusal_tick = recording.tracker.ticks;
    calls_refused(&recording.tracker.calls, recording.refusal_tick,
                  thread ? tracker_call_of(&recording.tracker, thread) : NULL,
                  recording.backward_passes > 0, refusal.shape.dtype != 0);
    refusal.time_ns = read_clock();
    if (refusal.site != NO_ID) {
        ledger_refuse(&recording.state.ledger, refusal);
        writer_refused(&recording.writer, &refusal);
        pause_request(PAUSE_REFUSAL);
    }
    leave(refusal.site != NO_ID);
}

static bool add_launch(uint32_t site) {
    count_event();
    if (site == NO_ID || (recording.launch_sites.count < RECENT_LAUNCHES &&
                          !ARRAY_PUSH(recording.launch_sites, site)))
        return false;
    recording.launch_sites.at[recording.launches++ % RECENT_LAUNCHES] = site;
    recording.state.ledger.sites.at[site].calls++;
    writer_launched(&recording.writer, site);
    foresee(site, 0, NO_ID);
    return true;
}

HOT uint32_t recorder_launched(int device, const char *kernel) {
    if (!enter())
        return NO_ID;
    struct event_context context = context_of(threads_this());
    context.kernel = kernel;
    uint32_t launch = recording.launches;
    bool added = add_launch(find_site(context, POOL_KERNELS, device));
    leave(added);
    return added ? launch : NO_ID;
}

void recorder_kernel_ran(uint32_t launch, const char *kernel, int device, uint32_t stream,
                         uint64_t start_ns, uint64_t end_ns) {
    if (!enter())
        return;
    struct ledger *ledger = &recording.state.ledger;
    uint32_t ago = recording.launches - launch;
    ago = launch != NO_ID && ago <= recording.launch_sites.count ? ago : 0;
    struct site_key key = {0};
    if (ago)
        key = ledger->sites.at[recording.launch_sites.at[launch % RECENT_LAUNCHES]].key;
    key.space = space_of(POOL_KERNELS, device);
    key.kernel = state_name(&recording.state, kernel);
    key.stream = stream + 1; /* 0 is for launches, whose stream has no number yet */
    uint32_t site = state_site(&recording.state, key);
    if (site != NO_ID) {
        uint64_t ns = end_ns > start_ns ? end_ns - start_ns : 0;
        ledger->sites.at[site].total += ns;
        writer_kernel_ran(&recording.writer, site, ago, start_ns - recording.started_ns, ns);
    }
    leave(site != NO_ID);
}

void recorder_backward_begins(void) {
    struct thread *thread = threads_this();
    if (!thread)
        return;
    if (enter()) {
        uint32_t stack = context_of(thread).stack;
        set_backward_passes(recording.backward_passes + 1);
        /* A pass begun inside another keeps the outer stack, or stacks would nest without end. */
        if (stack != NO_ID && thread->role != ROLE_AUTOGRAD)
            recording.tracker.backward_stack = stack;
        recording.tracker.steps.backward_ran = true;
        leave(stack != NO_ID);
    }
    thread->backward_depth++;
}

void recorder_backward_ends(void) {
    struct thread *thread = threads_this();
    if (!thread || thread->backward_depth == 0)
        return;
    thread->backward_depth--;
    if (!enter())
        return;
    if (recording.backward_passes > 0) /* or it began before the recording */
        set_backward_passes(recording.backward_passes - 1);
    leave(true);
}

HOT void recorder_node_made(struct node_name name, bool has_grad) {
    struct thread *thread = threads_this();
    if (thread && enter())
        leave(tracker_node_made(&recording.tracker, &recording.state, thread, name, has_grad));
}

void recorder_replicated(const void *replica, struct module_identity original) {
    if (!enter())
        return;
    modules_add_replica(&recording.tracker.sites.modules, replica, original);
    leave(true);
}

void recorder_model_called(const struct call *call) {
    const struct thread *thread = threads_this();
    if (!thread || !enter())
        return;
    struct call *latest = tracker_call_of(&recording.tracker, thread);
    if (latest) {
        bool had_grad = latest->has_grad;
        memcpy(latest, call, offsetof(struct call, inputs) + call->count * sizeof *call->inputs);
        latest->has_grad |= had_grad;
    }
    leave(true);
}

bool recorder_call_at_refusal(struct call *latest, struct call *earlier) {
    if (!enter())
        return false;
    const struct watched_model *watched =
        calls_at_refusal(&recording.tracker.calls, recording.refusal_tick);
    bool is_known = watched && watched->latest.is_training >= 0 &&
                    recording.refusal_tick == recording.tracker.ticks;
    if (is_known) {
        *latest = watched->latest;
        *earlier = *calls_largest_earlier(watched);
    }
    leave(true);
    return is_known;
}

void recorder_mark_step(void) {
    if (enter())
        leave(!steps_mark(&recording.tracker.steps) || end_step());
}

void recorder_optimizer_step(const void *optimizer) {
    /* Optimizers that run inside backward step once for each parameter. */
    struct thread *thread = threads_this();
    if (!thread || thread->backward_depth > 0 || thread->role == ROLE_AUTOGRAD || !enter())
        return;
    struct optimizer_call call = {optimizer, context_of(thread).stack};
    leave(call.stack != NO_ID && (!steps_optimizer(&recording.tracker.steps, call) || end_step()));
}

void recorder_note(const char *key, const void *bytes, size_t length) {
    if (!enter())
        return;
    uint32_t id = interner_add(&recording.state.strings, key, strlen(key));
    bool kept = id != NO_ID && state_set_note(&recording.state, id, bytes, length);
    if (kept)
        writer_noted(&recording.writer, id, bytes, length);
    leave(kept);
}

void recorder_ignore_loops(const void *code) {
    if (!enter())
        return;
    recording.tracker.steps.ignored_code = code;
    leave(true);
}

bool recorder_take_peak(metered_sites *sites) {
    if (!enter())
        return false;
    const struct ledger *ledger = &recording.state.ledger;
    bool is_read = recording.meter.is_on && peak_meter_read(&recording.meter, ledger, sites);
    peak_meter_begin(&recording.meter, ledger);
    leave(true);
    return is_read;
}

void recorder_add_own_memory(int64_t host_bytes) {
    if (!enter())
        return;
    recording.own_host_bytes += host_bytes;
    leave(true);
}

void recorder_stop_metering(void) {
    if (!enter())
        return;
    peak_meter_release(&recording.meter);
    leave(true);
}

void recorder_watch(struct watch watch) {
    if (!enter())
        return;
    recording.watch = watch;
    recording.lowest_tensor_bytes = recording.state.ledger.tensor_bytes;
    recording.lowest_host_bytes = without_own_memory(host_gauge_read(&recording.host));
    leave(true);
}

struct progress recorder_progress(void) {
    if (!enter())
        return (struct progress){0};
    struct progress progress = {.recording = true,
                                .ticks = recording.tracker.ticks,
                                .steps = recording.tracker.steps.count,
                                .step_kind = recording.tracker.steps.lead.kind,
                                .time_ns = host_time_ns() - recording.started_ns,
                                .site_changes = recording.state.history.changes_ever,
                                .tensor_bytes = recording.state.ledger.tensor_bytes,
                                .host_bytes = without_own_memory(host_gauge_read(&recording.host))};
    progress.tensor_rise = rise_above(&recording.lowest_tensor_bytes, progress.tensor_bytes);
    progress.host_rise = rise_above(&recording.lowest_host_bytes, progress.host_bytes);
    leave(true);
    return progress;
}

/* CUDA gives host and device memory one address space, so the address alone settles it. */
struct found_block recorder_find_tensor(uint64_t address) {
    struct found_block found = {NO_ID, 0};
    if (!enter())
        return found;
    struct block block = ledger_block(&recording.state.ledger, POOL_CUDA_TENSORS, address);
    if (block.site == NO_ID)
        block = ledger_block(&recording.state.ledger, POOL_CPU_TENSORS, address);
    found = (struct found_block){block.site, block.size};
    leave(true);
    return found;
}

bool recorder_module(uint32_t number, struct module_identity *identity) {
    if (!enter())
        return false;
    bool exists = number > 0 && number <= recording.tracker.sites.modules.all.count;
    if (exists)
        *identity = recording.tracker.sites.modules.all.at[number - 1];
    leave(true);
    return exists;
}

bool recorder_read(void (*read)(const struct state *state, void *context), void *context) {
    if (!enter())
        return false;
    read(&recording.state, context);
    leave(true);
    return true;
}
