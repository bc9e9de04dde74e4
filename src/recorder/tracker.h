/* Follows the program's threads: where each one is, and when a loop has gone round.
 * The caller serialises all access. */
#pragma once

#include "recorder/sites.h"
#include "recorder/threads.h"
#include "steps/steps.h"

struct tracker {
    uint32_t serial; /* tells it from those of earlier recordings */
    /* Threads that work for another are given the stack from which it set them going. */
    uint32_t backward_stack, parallel_stack;
    uint64_t ticks; /* how often a step has ended; the caller counts them */
    struct steps steps;
    struct sites sites;
    struct nodes nodes;
    struct calls calls;
};

/* Takes a zeroed tracker. */
void tracker_start(struct tracker *tracker);

/* Where the calling thread is; the stack is NO_ID if there is no memory. Sets `step_ended` if the
 * thread has just begun a new step. */
struct event_context tracker_locate(struct tracker *tracker, struct state *state,
                                    struct thread *thread, bool *step_ended);

/* Remembers where the calling thread is, as the origin of that node. False if there is no memory.
 */
bool tracker_node_made(struct tracker *tracker, struct state *state, struct thread *thread,
                       struct node_name name, bool has_grad);

/* The call that the thread's last event was in, or NULL. */
struct call *tracker_call_of(const struct tracker *tracker, const struct thread *thread);

void tracker_release(struct tracker *tracker);
