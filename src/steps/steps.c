#include "steps/steps.h"

enum {
    NEW_LOOP_TICKS = 3, /* for a loop that has just begun to take over from a silent lead */
    SETTLED_TICKS = 8,  /* for a loop to be more than a detail inside a step */
    /* A repeated call may be a loop inside a forward pass, such as a recurrent cell's. */
    SETTLED_REPEATS = 256,
    MOST_LOOPS = 16000,
};

static uint64_t settled_ticks(const struct source *source) {
    return source->repeated ? SETTLED_REPEATS : SETTLED_TICKS;
}

static bool advance(struct steps *steps, uint64_t count) {
    steps->count += count;
    steps->lead_steps += count;
    steps->lead_ticks++;
    return true;
}

/* The ticks that the source made while it waited count as steps too. */
static bool take_lead(struct steps *steps, const struct source *source, uint64_t ticks) {
    steps->lead = *source;
    steps->lead_steps = 0;
    return advance(steps, ticks);
}

static bool leads(const struct steps *steps, const struct source *source) {
    return steps->count > 0 && steps->lead.kind == source->kind &&
           steps->lead.stack == source->stack && steps->lead.repeated == source->repeated;
}

static void count_tick(const struct steps *steps, struct source *source) {
    if (source->round != steps->round) {
        source->in_last_round = source->round + 1 == steps->round ? source->in_round : 0;
        if (steps->round == steps->first_round) /* all before it was one round, of set-up */
            source->in_last_round = source->ticks;
        source->in_round = 0;
        source->round = steps->round;
    }
    if (source->since != steps->lead_ticks) {
        source->waiting = 0;
        source->since = steps->lead_ticks;
    }
    source->ticks++;
    source->in_round++;
    source->waiting++;
}

/* What ticks about as often in every round is part of the step, as micro-batches are. */
static bool tick_below_best(struct steps *steps, const struct source *source) {
    if (leads(steps, source))
        return advance(steps, 1);
    return source->waiting >= 2 * source->in_last_round + SETTLED_TICKS &&
           take_lead(steps, source, source->waiting);
}

static bool tick_best(struct steps *steps, const struct source *source, uint64_t ticks) {
    /* What came before the first tick of a better source was set-up. */
    if (source->kind > steps->best_kind) {
        steps->count = 0;
        steps->first_round = steps->round + 1;
    }
    steps->best_kind = source->kind;
    steps->round++;
    return take_lead(steps, source, ticks);
}

bool steps_mark(struct steps *steps) {
    return tick_best(steps, &(struct source){.kind = STEP_MARK}, 1);
}

static bool same_call(struct optimizer_call one, struct optimizer_call other) {
    return one.optimizer == other.optimizer || one.stack == other.stack;
}

/* Of several optimizers that take turns, as in a GAN, only one counts. */
static uint64_t optimizer_ticks(struct steps *steps, struct optimizer_call call) {
    bool shares_backward = call.optimizer != steps->last_optimizer && !steps->backward_ran;
    bool first = steps->last_optimizer == NULL;
    if (shares_backward && !first)
        return 0;
    steps->last_optimizer = call.optimizer;
    steps->backward_ran = false;
    bool is_main = first || same_call(call, steps->main_call);
    if (!is_main && !same_call(call, steps->other_call)) {
        steps->other_call = call;
        return 0;
    }
    steps->main_call = call;
    steps->other_call = (struct optimizer_call){0};
    return is_main ? 1 : 2;
}

bool steps_optimizer(struct steps *steps, struct optimizer_call call) {
    uint64_t ticks = optimizer_ticks(steps, call);
    if (ticks == 0)
        return false;
    struct source *source = &steps->optimizer;
    source->kind = STEP_OPTIMIZER;
    count_tick(steps, source);
    return steps->best_kind > STEP_OPTIMIZER ? tick_below_best(steps, source)
                                             : tick_best(steps, source, ticks);
}

static __attribute__((noinline)) struct source *look_up_loop(struct steps *steps, uint32_t stack,
                                                             bool repeated) {
    uint64_t key = (uint64_t)stack << 1 | repeated;
    struct map_entry *entry = map_find(&steps->loop_ids, key);
    if (!entry) {
        struct source loop = {.stack = stack, .repeated = repeated};
        if (steps->loops.count == MOST_LOOPS || !ARRAY_PUSH(steps->loops, loop))
            return NULL;
        entry = map_insert(&steps->loop_ids, key);
        if (!entry)
            return NULL;
        entry->id = (uint32_t)steps->loops.count - 1;
    }
    return &steps->loops.at[steps->latest_loop = entry->id];
}

static struct source *find_loop(struct steps *steps, uint32_t stack, bool repeated) {
    struct source *loop = steps->loops.count ? &steps->loops.at[steps->latest_loop] : NULL;
    return loop && loop->stack == stack && loop->repeated == repeated
               ? loop
               : look_up_loop(steps, stack, repeated);
}

/* True if the jump back went over the place where the leading loop is. */
static bool encloses_lead(const struct steps *steps, const struct move *move,
                          const struct lap *lap) {
    size_t at = lap->level;
    if (lap->repeated || at >= steps->lead_depth)
        return false;
    const struct level *lead = steps->lead_levels, *current = move->levels;
    return (at == 0 || lead[at - 1].stack == current[at - 1].stack) &&
           lead[at].code == current[at].code && current[at].offset <= lead[at].offset &&
           lead[at].offset <= lap->from;
}

static __attribute__((noinline)) bool tick_among_loops(struct steps *steps,
                                                       const struct source *loop,
                                                       const struct move *move,
                                                       const struct lap *lap) {
    bool outer = steps->count > 0 && encloses_lead(steps, move, lap);
    if (outer && steps->lead_steps >= settled_ticks(&steps->lead))
        return advance(steps, 1); /* an epoch's end is also the end of its last batch */

    uint64_t needed = loop->ticks == loop->waiting ? NEW_LOOP_TICKS : settled_ticks(loop);
    if (outer || (steps->count == 0 && !loop->repeated))
        needed = 1;
    if (loop->waiting < needed)
        return false;
    if (outer || steps->lead_steps < SETTLED_TICKS)
        steps->count -= steps->lead_steps;
    steps->lead_depth = lap->level + 1;
    memcpy(steps->lead_levels, move->levels, steps->lead_depth * sizeof *move->levels);
    return take_lead(steps, loop, loop->waiting);
}

void steps_count_work(struct steps *steps, const struct move *move) {
    uint32_t traits = move->depth ? move->traits : TRAIT_IN_CONSTRUCTOR;
    steps->forward_work += (traits & TRAIT_IN_MODULE) != 0;
    steps->user_work += (traits & TRAIT_IN_CONSTRUCTOR) == 0;
}

static bool is_ignored(const struct steps *steps, const struct move *move, const struct lap *lap) {
    for (size_t i = 0; steps->ignored_code && i <= lap->level; i++)
        if (move->levels[i].code == steps->ignored_code)
            return true;
    return false;
}

bool steps_lap(struct steps *steps, const struct move *move, const struct lap *lap) {
    if (is_ignored(steps, move, lap))
        return false;
    const struct level *level = &move->levels[lap->level];
    struct source *loop = find_loop(steps, level->stack, lap->repeated);
    if (!loop)
        return false;

    /* A loop that only builds objects is set-up. One that runs no model is a chore, such as loading
     * weights or summing metrics, if it is a library's or the run has other steps. */
    bool has_other_steps = steps->count >= SETTLED_TICKS && !leads(steps, loop);
    bool needs_model =
        level->traits & TRAIT_LIBRARY ||
        (steps->forward_work > 0 && (has_other_steps || steps->best_kind > STEP_LOOP));
    bool worked =
        needs_model ? steps->forward_work > loop->forward_work : steps->user_work > loop->user_work;
    loop->forward_work = steps->forward_work;
    loop->user_work = steps->user_work;
    if (!worked)
        return false;

    count_tick(steps, loop);
    if (leads(steps, loop))
        return advance(steps, 1);
    return steps->best_kind > STEP_LOOP ? tick_below_best(steps, loop)
                                        : tick_among_loops(steps, loop, move, lap);
}

void steps_release(struct steps *steps) {
    map_release(&steps->loop_ids);
    ARRAY_RELEASE(steps->loops);
    memset(steps, 0, sizeof *steps);
}
