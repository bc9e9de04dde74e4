#include "recorder/tracker.h"

#include "pause/operations.h"
#include "pause/pause.h"

void tracker_start(struct tracker *tracker) {
    static uint32_t started;
    tracker->serial = ++started;
    stacks_forget();
}

/* Where the thread stood in an earlier recording would pass for a loop going round. */
static __attribute__((noinline, cold)) void reset_thread(struct thread *thread, uint32_t serial) {
    thread->recording = serial;
    thread->call = (struct call_memory){0};
    thread->model_call = (struct model_call){0};
    thread->stack.depth = 0;
}

static __attribute__((noinline, cold)) bool become_parallel_worker(const struct tracker *tracker,
                                                                   struct state *state,
                                                                   struct thread *thread,
                                                                   struct move *move) {
    thread->role = ROLE_PARALLEL_WORKER;
    return stacks_capture(state, &thread->stack, thread->stack.last, tracker->parallel_stack, move);
}

static uint32_t base_of(const struct tracker *tracker, const struct thread *thread) {
    return thread->role == ROLE_OTHER      ? 0
           : thread->role == ROLE_AUTOGRAD ? tracker->backward_stack
                                           : tracker->parallel_stack;
}

static bool capture_stack(struct tracker *tracker, struct state *state, struct thread *thread,
                          struct move *move) {
    if (thread->recording != tracker->serial)
        reset_thread(thread, tracker->serial);
    if (!stacks_capture(state, &thread->stack, operations_whereabouts(), base_of(tracker, thread),
                        move))
        return false;
    /* A worker's own stack lies under that one, which would then grow at each of its events. */
    if (move->parallel_call && thread->role != ROLE_PARALLEL_WORKER)
        tracker->parallel_stack = move->parallel_call;
    else if (move->traits & TRAIT_IN_PARALLEL_WORKER && thread->role == ROLE_OTHER)
        return become_parallel_worker(tracker, state, thread, move);
    return true;
}

/* True if a step has ended. */
static bool detect_step(struct tracker *tracker, struct thread *thread, const struct move *move) {
    uint64_t operation = thread->stack.last.operation;
    if (move->model && !(move->traits & TRAIT_IN_CONSTRUCTOR) &&
        modules_claim_inspection(&tracker->sites.modules, move->model, !move->module, operation))
        pause_request(PAUSE_NEW_MODEL);
    steps_count_work(&tracker->steps, move);
    struct lap lap;
    return loops_find_lap(&thread->call, move, operation, &lap) &&
           steps_lap(&tracker->steps, move, &lap);
}

static __attribute__((noinline)) void begin_call(struct tracker *tracker, struct thread *thread,
                                                 const PyObject *model, uint64_t tick) {
    size_t depth = thread->stack.levels[thread->stack.depth].model_depth;
    thread->model_call =
        (struct model_call){model, thread->stack.frames[depth], thread->stack.levels[depth].code,
                            tick, calls_begin(&tracker->calls, model, tick)};
    /* Grad mode is read after the first event. That may be inside a custom Function, such as
     * DataParallel's scatter, which turns it off once it has made its node. */
    thread->model_call.watched->latest.has_grad = thread->model_with_grad == model;
    threads_reader_of_inputs = thread->stack.last.python;
}

/* Two calls of a model pass for one if no event and no step's end lies between them. */
static void follow_call(struct tracker *tracker, struct thread *thread, const struct move *move,
                        uint64_t tick) {
    struct model_call *call = &thread->model_call;
    if (!move->module) {
        call->model = NULL;
        return;
    }
    if (call->model != move->model || call->tick != tick)
        begin_call(tracker, thread, move->model, tick);
    call->watched->events++;
}

struct call *tracker_call_of(const struct tracker *tracker, const struct thread *thread) {
    const struct model_call *call = &thread->model_call;
    bool is_kept =
        thread->recording == tracker->serial && call->model && call->watched->model == call->model;
    return is_kept ? &call->watched->latest : NULL;
}

static struct module_identity module_of(const struct tracker *tracker, const struct thread *thread,
                                        const struct move *move) {
    struct module_identity module = {move->module, move->module_type};
    bool in_worker = move->traits & TRAIT_IN_PARALLEL_WORKER;
    /* A checkpoint calls a replica again in backward. */
    if (!move->module || !(in_worker || thread->runs_node))
        return module;
    struct module_identity original = modules_original(&tracker->sites.modules, module);
    return original.module || in_worker ? original : module;
}

struct event_context tracker_locate(struct tracker *tracker, struct state *state,
                                    struct thread *thread, bool *step_ended) {
    struct move move;
    if (!thread || !capture_stack(tracker, state, thread, &move))
        return (struct event_context){.stack = NO_ID};
    if (thread->role == ROLE_OTHER && thread->backward_depth == 0) {
        *step_ended = detect_step(tracker, thread, &move);
        follow_call(tracker, thread, &move, tracker->ticks + *step_ended);
        thread->model_with_grad = NULL;
    }
    struct event_context context = {.stack = move.stack,
                                    .module = module_of(tracker, thread, &move)};
    if (thread->runs_node && !context.module.module) {
        struct node_origin origin = nodes_find(&tracker->nodes, thread->node);
        context.forward = origin.stack;
        context.module = modules_identity(&tracker->sites.modules, origin.module);
    }
    return context;
}

bool tracker_node_made(struct tracker *tracker, struct state *state, struct thread *thread,
                       struct node_name name, bool has_grad) {
    struct move move;
    if (!stacks_capture(state, &thread->node_stack, operations_whereabouts(),
                        base_of(tracker, thread), &move))
        return false;
    struct module_identity module = module_of(tracker, thread, &move);
    uint32_t number = module.module ? modules_number(&tracker->sites.modules, module) : 0;
    nodes_add(&tracker->nodes, name, (struct node_origin){move.stack, number});
    if (!has_grad)
        return true;
    thread->model_with_grad = move.model;
    struct call *call = tracker_call_of(tracker, thread);
    if (call && move.model == thread->model_call.model)
        call->has_grad = true;
    return true;
}

void tracker_release(struct tracker *tracker) {
    steps_release(&tracker->steps);
    ARRAY_RELEASE(tracker->nodes.entries);
    modules_release(&tracker->sites.modules);
}
