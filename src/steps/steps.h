/* Decides what a step is: a mark, else an optimizer step, else a pass through a loop.
 *
 * Each of these is a source of ticks, and one source leads at a time. docs/dev/how-it-works.md
 * gives the rules. The caller serialises all access. A zeroed struct is ready for use.
 */
#pragma once

#include "steps/loops.h"

struct source {
    enum step_kind kind;
    uint32_t stack;
    bool repeated;
    uint64_t ticks;          /* in all */
    uint64_t waiting, since; /* its ticks since the lead's tick number `since` */
    uint64_t round, in_round, in_last_round;
    uint64_t forward_work, user_work; /* those of `struct steps` at its last pass */
};

struct optimizer_call {
    const void *optimizer; /* only compared */
    uint32_t stack;
};

struct steps {
    uint64_t count;
    struct source lead;

    enum step_kind best_kind; /* the best seen so far; its ticks divide the run into rounds */
    uint64_t round, first_round;
    uint64_t lead_ticks; /* by all leads together */
    uint64_t lead_steps; /* by this lead */

    struct source optimizer;
    struct optimizer_call main_call, other_call;
    const void *last_optimizer;
    bool backward_ran; /* since the last optimizer step; the caller sets it */

    uint64_t forward_work, user_work; /* events inside modules, and outside constructors */
    const void *ignored_code;         /* only compared: no loop in or under its frames counts */
    struct map loop_ids;
    ARRAY(struct source) loops;
    size_t latest_loop; /* the index of the one that last went round */

    size_t lead_depth;
    struct level lead_levels[MOST_FRAMES];
};

/* Call it for each event, and before steps_lap. */
void steps_count_work(struct steps *steps, const struct move *move);

/* Each returns true if a step has just ended. `count` may then also have gone down. */
bool steps_mark(struct steps *steps);
bool steps_optimizer(struct steps *steps, struct optimizer_call call);
bool steps_lap(struct steps *steps, const struct move *move, const struct lap *lap);

void steps_release(struct steps *steps);
