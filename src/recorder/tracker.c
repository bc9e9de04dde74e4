#include "recorder/tracker.h"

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
    thread->stack.depth = 0;
}

static __attribute__((noinline, cold)) bool become_parallel_worker(const struct tracker *tracker,
                                                                   struct state *state,
                                                                   struct thread *thread,
                                                                   struct move *move) {
    thread->role = ROLE_PARALLEL_WORKER;
    return stacks_capture(state, &thread->stack, tracker->parallel_stack, move);
}

static bool capture_stack(struct tracker *tracker, struct state *state, struct thread *thread,
                          struct move *move) {
    if (thread->recording != tracker->serial)
        reset_thread(thread, tracker->serial);
    uint32_t base = thread->role == ROLE_OTHER      ? 0
                    : thread->role == ROLE_AUTOGRAD ? tracker->backward_stack
                                                    : tracker->parallel_stack;
    if (!stacks_capture(state, &thread->stack, base, move))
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
    uint64_t operation = threads_operations(thread->stack.python);
    if (move->model && !(move->traits & TRAIT_IN_CONSTRUCTOR) &&
        modules_claim_inspection(&tracker->sites.modules, move->model, !move->module, operation))
        pause_request(PAUSE_NEW_MODEL);
    steps_count_work(&tracker->steps, move);
    struct lap lap;
    return loops_find_lap(&thread->call, move, operation, &lap) &&
           steps_lap(&tracker->steps, move, &lap);
}

struct event_context tracker_locate(struct tracker *tracker, struct state *state,
                                    bool *step_ended) {
    struct thread *thread = threads_this();
    struct move move;
    if (!thread || !capture_stack(tracker, state, thread, &move))
        return (struct event_context){.stack = NO_ID};
    if (thread->role == ROLE_OTHER && thread->backward_depth == 0)
        *step_ended = detect_step(tracker, thread, &move);
    struct event_context context = {.stack = move.stack};
    /* Replicas are new objects at every call, so they go unnumbered. */
    if (move.module && !(move.traits & TRAIT_IN_PARALLEL_WORKER))
        context.module = (struct module_identity){move.module, move.module->ob_type};
    return context;
}

void tracker_release(struct tracker *tracker) {
    steps_release(&tracker->steps);
    modules_release(&tracker->sites.modules);
}
