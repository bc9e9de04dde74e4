#include "capture/recorder.h"

#include "base/spinlock.h"
#include "capture/host.h"
#include "capture/pause.h"
#include "record/writer.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

static spinlock lock;

/* Changed only under the lock, and read again there. The first read spares idle hooks the lock. */
static atomic_bool active;

/* Guarded by the lock. */
static struct recording {
    bool open;
    int error;
    struct state state;
    struct writer writer;
    struct steps steps;
    struct host_gauge host;
    struct watch watch;
    uint64_t ticks, started_ns;
    struct modules modules;
    unsigned backward_passes;
    uint32_t backward_stack, parallel_stack; /* of the latest backward pass and DataParallel call */
} now;

enum thread_role { ROLE_UNKNOWN, ROLE_AUTOGRAD, ROLE_PARALLEL_WORKER, ROLE_OTHER };

static _Thread_local struct thread_state {
    uint64_t operation;
    struct call_memory call;
    unsigned backward_depth;
    enum thread_role role;
} this_thread;

static bool enter(void) {
    if (!atomic_load_explicit(&active, memory_order_relaxed))
        return false;
    spinlock_take(&lock);
    if (atomic_load_explicit(&active, memory_order_relaxed))
        return true;
    spinlock_release(&lock);
    return false;
}

static __attribute__((cold)) void give_up(int error) {
    active = false;
    now.error = error;
    sink_close(&now.writer.sink, TRACE_ABANDONED);
    const char *cause =
        error == ENOBUFS ? "the live blocks no longer fit in the trace" : strerror(error);
    dprintf(STDERR_FILENO, "tensorblame: recording stopped early (%s); the program goes on\n",
            cause);
}

static void leave(bool had_memory) {
    if (!had_memory || now.writer.sink.error)
        give_up(had_memory ? now.writer.sink.error : ENOMEM);
    spinlock_release(&lock);
}

/* The child gives up the parent's recording as it stands; the lock may have been held. */
static void abandon_in_child(void) {
    active = false;
    spinlock_release(&lock);
    if (now.open)
        memset(&now, 0, sizeof now);
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, abandon_in_child);
}

static void release_recording(void) {
    host_gauge_close(&now.host);
    steps_release(&now.steps);
    modules_release(&now.modules);
    state_release(&now.state);
    memset(&now, 0, sizeof now);
}

static int open_recording(int fd, uint64_t cap) {
    host_gauge_open(&now.host);
    if (!state_init(&now.state))
        return ENOMEM;
    if (!writer_open(&now.writer, &now.state, fd, cap))
        return now.writer.sink.error;
    stacks_forget();
    now.watch.tick = UINT64_MAX;
    now.started_ns = host_time_ns();
    active = now.open = true;
    return 0;
}

int recorder_start(int fd, uint64_t cap) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    spinlock_take(&lock);
    int error = now.open ? EALREADY : open_recording(fd, cap);
    if (!now.open)
        release_recording();
    spinlock_release(&lock);
    return error;
}

int recorder_stop(void) {
    spinlock_take(&lock);
    int error = now.error;
    if (now.open) {
        active = false;
        sink_close(&now.writer.sink, TRACE_CLOSED);
        release_recording();
    }
    spinlock_release(&lock);
    return error;
}

/* From here on, the static functions need the lock, and a false result means no memory. */

static bool end_step(void) {
    uint64_t time_ns = host_time_ns();
    struct step step = {.number = now.steps.count,
                        .time_ns = time_ns - now.started_ns,
                        .host_bytes = host_gauge_read_recent(&now.host, time_ns),
                        .kind = now.steps.lead.kind,
                        .loop = now.steps.lead.stack};
    if (!history_add_step(&now.state.history, &now.state.ledger, step))
        return false;
    writer_stepped(&now.writer, &step);
    /* When the count begins again, so does the wait: set-up may have stretched it far. */
    if (step.number == 1 && step.kind != STEP_LOOP && now.watch.tick != UINT64_MAX)
        now.watch = (struct watch){.tick = now.ticks + 2};
    bool grown = now.state.ledger.tensor_bytes >= now.watch.tensor_bytes ||
                 step.host_bytes >= now.watch.host_bytes;
    if (++now.ticks >= now.watch.tick && grown)
        pause_request(PAUSE_STEP);
    return true;
}

static bool on_autograd_thread(struct thread_state *thread) {
    if (thread->role == ROLE_UNKNOWN)
        thread->role = host_thread_is_named("pt_autograd") ? ROLE_AUTOGRAD : ROLE_OTHER;
    return thread->role == ROLE_AUTOGRAD;
}

/* Threads that work for another are given the stack from which it set them going. */
static bool capture(struct thread_state *thread, struct move *move) {
    uint32_t base = on_autograd_thread(thread)             ? now.backward_stack
                    : thread->role == ROLE_PARALLEL_WORKER ? now.parallel_stack
                                                           : 0;
    if (!stacks_capture(&now.state, base, move))
        return false;
    if (move->parallel_call)
        now.parallel_stack = move->parallel_call;
    else if (thread->role == ROLE_OTHER && move_traits(move) & TRAIT_IN_PARALLEL_WORKER) {
        thread->role = ROLE_PARALLEL_WORKER;
        return stacks_capture(&now.state, now.parallel_stack, move);
    }
    return true;
}

/* Where the calling thread is; the stack is NO_ID if there is no memory. Ends the step first if a
 * loop has just gone round. */
static struct site_key here(void) {
    struct thread_state *thread = &this_thread;
    struct move move;
    if (!capture(thread, &move))
        return (struct site_key){.stack = NO_ID};
    struct site_key key = {.stack = move.stack};
    /* Replicas are new objects at every call, so they go unnumbered. */
    if (move.module && !(move_traits(&move) & TRAIT_IN_PARALLEL_WORKER))
        key.module = modules_number(&now.modules,
                                    (struct module_identity){move.module, move.module->ob_type});
    if (thread->role != ROLE_OTHER || thread->backward_depth > 0)
        return key;
    if (move.model && !(move_traits(&move) & TRAIT_IN_CONSTRUCTOR) &&
        modules_is_worth_a_look(&now.modules, move.model, !move.module, thread->operation))
        pause_request(PAUSE_NEW_MODEL);
    struct lap lap;
    bool lapped = loops_find_lap(&thread->call, &move, thread->operation, &lap);
    if (steps_move(&now.steps, &move, lapped ? &lap : NULL) && !end_step())
        key.stack = NO_ID;
    return key;
}

static uint32_t site_in(struct site_key key, enum pool pool, int device) {
    key.space = space_of(pool == POOL_DRIVER_HANDLES ? POOL_DRIVER : pool, device);
    return key.stack == NO_ID || key.kernel == NO_ID ? NO_ID : ledger_site(&now.state.ledger, &key);
}

static bool add_block(uint32_t site, enum pool pool, uint64_t address, uint64_t size) {
    if (site == NO_ID || !ledger_allocate(&now.state.ledger, site, pool, address, size))
        return false;
    writer_allocated(&now.writer, site, pool, address, size);
    return true;
}

static uint32_t string_id(const char *text) {
    return interner_add(&now.state.strings, text, strlen(text));
}

static void set_backward_passes(unsigned count) {
    now.backward_passes = count;
    if (now.state.ledger.in_backward != (count > 0)) {
        now.state.ledger.in_backward = count > 0;
        writer_backward_changed(&now.writer);
    }
}

void recorder_allocated(enum pool pool, int device, uint64_t address, uint64_t size) {
    if (enter())
        leave(add_block(site_in(here(), pool, device), pool, address, size));
}

void recorder_reserved(enum pool pool, int device, uint64_t key, uint64_t size) {
    if (enter())
        leave(add_block(site_in(here(), POOL_SEGMENTS, device), pool, key, size));
}

void recorder_adopt(enum pool pool, int device, uint64_t address, uint64_t size) {
    if (!enter())
        return;
    enum pool keyed_in = pool == POOL_SEGMENTS ? POOL_DRIVER : pool;
    struct site_key key = {.stack = stacks_marker(&now.state, 0, "<before recording>")};
    leave(ledger_block(&now.state.ledger, keyed_in, address) ||
          add_block(site_in(key, pool, device), keyed_in, address, size));
}

void recorder_freed(enum pool pool, uint64_t address) {
    if (!enter())
        return;
    if (ledger_free(&now.state.ledger, pool, address))
        writer_freed(&now.writer, pool, address);
    leave(true);
}

void recorder_refused(enum pool pool, int device, uint64_t size, uint64_t reserved_bytes) {
    if (!enter())
        return;
    struct refusal refusal = {.site = site_in(here(), pool, device),
                              .count =
                                  now.state.ledger.spaces[space_of(pool, device)].refusal.count + 1,
                              .size = size,
                              .reserved_bytes = reserved_bytes,
                              .time_ns = host_time_ns() - now.started_ns};
    if (refusal.site != NO_ID) {
        ledger_refuse(&now.state.ledger, refusal);
        writer_refused(&now.writer, &refusal);
        pause_request(PAUSE_REFUSAL);
    }
    leave(refusal.site != NO_ID);
}

uint32_t recorder_launched(int device, const char *kernel) {
    if (!enter())
        return NO_ID;
    struct site_key key = here();
    key.kernel = string_id(kernel);
    uint32_t site = site_in(key, POOL_KERNELS, device);
    if (site != NO_ID) {
        now.state.ledger.sites.at[site].calls++;
        writer_launched(&now.writer, site);
    }
    leave(site != NO_ID);
    return site;
}

void recorder_kernel_ran(uint32_t launch, const char *kernel, int device, uint32_t stream,
                         uint64_t start_ns, uint64_t end_ns) {
    if (!enter())
        return;
    struct ledger *ledger = &now.state.ledger;
    struct site_key key =
        launch < ledger->sites.count ? ledger->sites.at[launch].key : (struct site_key){0};
    key.kernel = string_id(kernel);
    key.stream = stream + 1; /* 0 is for launches, whose stream has no number yet */
    uint32_t site = site_in(key, POOL_KERNELS, device);
    if (site != NO_ID) {
        uint64_t ns = end_ns > start_ns ? end_ns - start_ns : 0;
        ledger->sites.at[site].total += ns;
        writer_kernel_ran(&now.writer, site, start_ns - now.started_ns, ns);
    }
    leave(site != NO_ID);
}

void recorder_operation_ended(void) {
    this_thread.operation++;
}

void recorder_backward_begins(void) {
    if (enter()) {
        uint32_t stack = here().stack;
        set_backward_passes(now.backward_passes + 1);
        /* A pass begun inside another keeps the outer stack, or stacks would nest without end. */
        if (stack != NO_ID && !on_autograd_thread(&this_thread))
            now.backward_stack = stack;
        now.steps.backward_ran = true;
        leave(stack != NO_ID);
    }
    this_thread.backward_depth++;
}

void recorder_backward_ends(void) {
    this_thread.backward_depth--;
    if (!enter())
        return;
    if (now.backward_passes > 0) /* or it began before the recording */
        set_backward_passes(now.backward_passes - 1);
    leave(true);
}

void recorder_mark_step(void) {
    if (enter())
        leave(!steps_mark(&now.steps) || end_step());
}

void recorder_optimizer_step(const void *optimizer) {
    /* Optimizers that run inside backward step once for each parameter. */
    if (this_thread.backward_depth > 0 || on_autograd_thread(&this_thread) || !enter())
        return;
    struct optimizer_call call = {optimizer, here().stack};
    leave(call.stack != NO_ID && (!steps_optimizer(&now.steps, call) || end_step()));
}

void recorder_note(const char *key, const void *bytes, size_t length) {
    if (!enter())
        return;
    uint32_t id = string_id(key);
    bool kept = id != NO_ID && state_set_note(&now.state, id, bytes, length);
    if (kept)
        writer_noted(&now.writer, id, bytes, length);
    leave(kept);
}

void recorder_watch(struct watch watch) {
    if (!enter())
        return;
    now.watch = watch;
    leave(true);
}

struct progress recorder_progress(void) {
    if (!enter())
        return (struct progress){0};
    struct progress progress = {.recording = true,
                                .ticks = now.ticks,
                                .steps = now.steps.count,
                                .step_kind = now.steps.lead.kind,
                                .time_ns = host_time_ns() - now.started_ns,
                                .tensor_bytes = now.state.ledger.tensor_bytes,
                                .host_bytes = host_gauge_read(&now.host)};
    leave(true);
    return progress;
}

/* CUDA gives host and device memory one address space, so the address alone settles it. */
struct found_block recorder_find_tensor(uint64_t address) {
    struct found_block found = {NO_ID, 0};
    if (!enter())
        return found;
    const struct map_entry *block = ledger_block(&now.state.ledger, POOL_CUDA_TENSORS, address);
    if (!block)
        block = ledger_block(&now.state.ledger, POOL_CPU_TENSORS, address);
    if (block)
        found = (struct found_block){block->id, block->amount};
    leave(true);
    return found;
}

bool recorder_module(uint32_t number, struct module_identity *identity) {
    if (!enter())
        return false;
    bool exists = number > 0 && number <= now.modules.all.count;
    if (exists)
        *identity = now.modules.all.at[number - 1];
    leave(true);
    return exists;
}

bool recorder_read(void (*read)(const struct state *state, void *context), void *context) {
    if (!enter())
        return false;
    read(&now.state, context);
    leave(true);
    return true;
}
