#include "stack/stacks.h"

#include "stack/landmarks.h"
#include "stack/origin.h"

#include <limits.h>
#include <stdatomic.h>

enum { CACHE_BITS = 13, SEEN_BITS = 15, LONGEST_NAME = 256 };

#define INHERITED_TRAITS (~(uint32_t)(TRAIT_INTERNAL - 1))

/* The level that follows a caller's. It has no code if the frame is not one to show. */
struct cached_level {
    _Alignas(CACHE_LINE) uint64_t mark;
    uint32_t caller, epoch;
    size_t depth;
    struct level level;
};

static destructor real_code_dealloc;
static struct cached_level cache[1 << CACHE_BITS];
static const struct cached_level *latest_cached = cache;

/* Whatever was remembered about a code address holds only within one epoch. */
static _Atomic uint32_t epoch = 1;

/* By a hash of its address: whether a code object may have been remembered. */
static atomic_bool seen[1 << SEEN_BITS];

static atomic_bool *seen_flag(const void *code) {
    return &seen[hash_mix((uintptr_t)code) >> (64 - SEEN_BITS)];
}

void stacks_forget(void) {
    atomic_fetch_add_explicit(&epoch, 1, memory_order_relaxed);
}

static void code_dealloc(PyObject *code) {
    if (atomic_load_explicit(seen_flag(code), memory_order_relaxed))
        stacks_forget();
    real_code_dealloc(code);
}

void stacks_install(void) {
    if (!real_code_dealloc) {
        real_code_dealloc = PyCode_Type.tp_dealloc;
        PyCode_Type.tp_dealloc = code_dealloc;
    }
}

static uint32_t traits_of(const char *file, const char *function) {
    enum origin origin = origin_of(file);
    uint32_t traits = origin == ORIGIN_USER ? 0 : TRAIT_LIBRARY;
    if (strcmp(function, "__init__") == 0)
        traits |= TRAIT_IN_CONSTRUCTOR | TRAIT_INTERNAL;
    if (origin != ORIGIN_INTERNAL)
        return traits;
    return traits | landmarks_traits(file, function) | TRAIT_INTERNAL;
}

/* The frames above are those of a fork's parent, which was in the constructor of a Popen. */
static bool starts_process(const char *file, const char *function) {
    return strcmp(function, "_bootstrap") == 0 && strstr(file, "/process.py");
}

static uint32_t intern_frame(struct state *state, uint32_t caller, const char *file,
                             const char *function, int line) {
    struct frame frame = {.caller = caller, .line = (uint32_t)line};
    frame.file = state_name(state, file);
    frame.function = state_name(state, function);
    return state_stack(state, frame);
}

__attribute__((noinline)) uint32_t stacks_marker(struct state *state, uint32_t caller,
                                                 const char *text) {
    return intern_frame(state, caller, text, "", 0);
}

static __attribute__((noinline, cold)) struct level
describe(struct state *state, const struct level *caller, size_t depth, void *frame) {
    struct position position;
    if (!cpython_position(frame, &position))
        return (struct level){0};
    atomic_store_explicit(seen_flag(position.code), true, memory_order_relaxed);
    char file[PATH_MAX], function[LONGEST_NAME];
    cpython_utf8(position.code->co_filename, file, sizeof file);
    cpython_utf8(position.code->co_name, function, sizeof function);
    static const struct level outermost;
    caller = starts_process(file, function) ? &outermost : caller;
    struct level level = *caller;
    level.code = position.code;
    level.offset = position.offset;
    level.stack = intern_frame(state, caller->stack, file, function, cpython_line(&position));
    level.traits = (uint16_t)(traits_of(file, function) | (caller->traits & INHERITED_TRAITS));
    /* A compiled graph goes by the module that it was made from. */
    if (level.traits & TRAIT_MODULE_CALL &&
        !(caller->traits & TRAIT_GRAPH_CALL && level.module_depth))
        level.module_depth = (uint8_t)depth;
    if (level.traits & (TRAIT_MODULE_CALL | TRAIT_MODULE_MOVE) && !level.model_depth)
        level.model_depth = (uint8_t)depth;
    if (level.traits & TRAIT_PARALLEL_CALL)
        level.parallel_call = level.stack;
    return level;
}

static inline const struct level *level_after(struct state *state, const struct level *caller,
                                              size_t depth, const struct chain_link *link,
                                              uint32_t current_epoch) {
    uint64_t hash = link->mark + ((uint64_t)caller->stack << 24);
    struct cached_level *cached = &cache[hash_index(hash, CACHE_BITS)];
    if (__builtin_expect(cached->mark != link->mark || cached->caller != caller->stack ||
                             cached->epoch != current_epoch || cached->depth != depth,
                         0))
        *cached = (struct cached_level){link->mark, caller->stack, current_epoch, depth,
                                        describe(state, caller, depth, link->frame)};
    latest_cached = cached;
    return &cached->level;
}

const void *stacks_latest_place(void) {
    return latest_cached;
}

/* The first link to use, if the chain has more frames than a stack may; or 0. */
static __attribute__((noinline, cold)) size_t first_of_deep_chain(const struct chain *chain) {
    struct position unused;
    size_t shown = 0;
    for (size_t link = chain->length; link > 0; link--)
        if (cpython_position(chain->links[link].frame, &unused) && ++shown > MOST_FRAMES)
            return link + 1;
    return chain->is_cut;
}

/* Returns the first link whose level must be looked up, and the depth before it. */
static inline size_t first_to_look_up(struct state *state, struct thread_stack *thread, void *frame,
                                      uint32_t base, uint32_t current_epoch, size_t *depth) {
    size_t kept = chain_update(&thread->chain, frame);
    size_t first = thread->chain.length > MOST_FRAMES ? first_of_deep_chain(&thread->chain) : 0;
    if (first)
        base = stacks_marker(state, base, "<deeper frames left out>");
    if (first || thread->epoch != current_epoch || thread->levels[0].stack != base) {
        thread->epoch = current_epoch;
        thread->levels[0].stack = base;
        *depth = 0;
        return first ? first : 1;
    }
    *depth = thread->depths[kept];
    return kept + 1;
}

static struct modules_called modules_called(const struct thread_stack *thread) {
    const struct level *innermost = &thread->levels[thread->depth];
    if (!innermost->model_depth)
        return (struct modules_called){0};
    const PyObject *module = innermost->module_depth
                                 ? cpython_first_argument(thread->frames[innermost->module_depth])
                                 : NULL;
    return (struct modules_called){module, module ? module->ob_type : NULL,
                                   cpython_first_argument(thread->frames[innermost->model_depth])};
}

/* Brings the thread's levels up to date, and tells in `move` where they fork from the old ones. */
static inline void follow_frames(struct state *state, struct thread_stack *thread, void *frame,
                                 uint32_t base, uint32_t current_epoch, struct move *move) {
    size_t depth, link = first_to_look_up(state, thread, frame, base, current_epoch, &depth),
                  fork = depth;
    struct level *levels = thread->levels;
    for (; link <= thread->chain.length; link++) {
        const struct chain_link *next = &thread->chain.links[link];
        const struct level *level =
            level_after(state, &levels[depth], depth + 1, next, current_epoch);
        if (level->code && depth < MOST_FRAMES) {
            struct level *place = &levels[depth + 1];
            if (fork == depth && depth < thread->depth) {
                if (place->code == level->code && place->offset == level->offset) {
                    fork++;
                } else {
                    move->left_code = place->code;
                    move->left_offset = place->offset;
                }
            }
            *place = *level;
            thread->frames[++depth] = next->frame;
        }
        thread->depths[link] = (uint8_t)depth;
    }
    thread->depth = depth;
    thread->modules = modules_called(thread);
    move->fork = fork;
}

/* Frames do not move during an operation. But an extension that lets go of the GIL by itself can
 * hide an operation's end. So the innermost frame is checked, and no remembered one is followed. */
static inline bool is_unmoved(const struct thread_stack *thread, struct whereabouts now,
                              void *frame) {
    const struct chain_link *innermost = &thread->chain.links[thread->chain.length];
    return now.operation == thread->last.operation && now.is_inside && thread->last.is_inside &&
           frame == innermost->frame && (!frame || cpython_mark(frame) == innermost->mark);
}

bool stacks_capture(struct state *state, struct thread_stack *thread, struct whereabouts now,
                    uint32_t base, struct move *move) {
    uint32_t current_epoch = atomic_load_explicit(&epoch, memory_order_relaxed);
    void *frame = cpython_innermost_frame(now.python);
    *move = (struct move){.levels = thread->levels + 1, .fork = thread->depth};
    if (!is_unmoved(thread, now, frame) || thread->epoch != current_epoch ||
        thread->levels[0].stack != base)
        follow_frames(state, thread, frame, base, current_epoch, move);
    thread->last = now;
    const struct level *innermost = &thread->levels[thread->depth];
    move->depth = thread->depth;
    move->stack = innermost->stack;
    move->traits = innermost->traits;
    move->parallel_call = innermost->parallel_call;
    move->module = thread->modules.innermost;
    move->module_type = thread->modules.innermost_type;
    move->model = thread->modules.model;
    return move->stack != NO_ID;
}
