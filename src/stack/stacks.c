#include "stack/stacks.h"

#include "stack/origin.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>

enum { CACHE_BITS = 13, LONGEST_NAME = 256 };

#define INHERITED_TRAITS (~(uint32_t)(TRAIT_INTERNAL - 1))

/* Owned by its thread through `thread_key`. */
struct thread_stack {
    uint64_t epoch;
    uint32_t base;
    size_t depth;
    struct level levels[MOST_FRAMES];
    struct position walked[MOST_FRAMES + 1];
};

struct cached_level {
    uint64_t epoch;
    uint32_t caller;
    struct level level;
};

static pthread_key_t thread_key;
static destructor real_code_dealloc;
static struct cached_level cache[1 << CACHE_BITS];

/* Whatever was remembered about a code address holds only within one epoch. */
static _Atomic uint64_t epoch = 1;

void stacks_forget(void) {
    atomic_fetch_add_explicit(&epoch, 1, memory_order_relaxed);
}

static void code_dealloc(PyObject *code) {
    stacks_forget();
    real_code_dealloc(code);
}

bool stacks_install(void) {
    if (real_code_dealloc)
        return true;
    if (pthread_key_create(&thread_key, free) != 0)
        return false;
    real_code_dealloc = PyCode_Type.tp_dealloc;
    PyCode_Type.tp_dealloc = code_dealloc;
    return true;
}

static struct thread_stack *this_thread(void) {
    struct thread_stack *thread = pthread_getspecific(thread_key);
    if (thread)
        return thread;
    thread = calloc(1, sizeof *thread);
    if (thread && pthread_setspecific(thread_key, thread) != 0) {
        free(thread);
        return NULL;
    }
    return thread;
}

/* The functions of PyTorch that say something about what runs under them. */
static const struct landmark {
    const char *file, *function;
    uint32_t traits;
} landmarks[] = {
    {"/nn/modules/module.py", "_wrapped_call_impl", TRAIT_MODULE_CALL | TRAIT_IN_MODULE},
    {"/nn/modules/module.py", "to", TRAIT_MODULE_MOVE},
    {"/nn/modules/module.py", "cuda", TRAIT_MODULE_MOVE},
    {"/nn/parallel/data_parallel.py", "forward", TRAIT_PARALLEL_CALL},
    {"/nn/parallel/data_parallel.py", "data_parallel", TRAIT_PARALLEL_CALL},
    {"/nn/parallel/parallel_apply.py", "_worker", TRAIT_IN_PARALLEL_WORKER},
};

static uint32_t traits_of(const char *file, const char *function) {
    enum origin origin = origin_of(file);
    uint32_t traits = origin == ORIGIN_USER ? 0 : TRAIT_LIBRARY;
    if (strcmp(function, "__init__") == 0)
        traits |= TRAIT_IN_CONSTRUCTOR | TRAIT_INTERNAL;
    if (origin != ORIGIN_INTERNAL)
        return traits;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(landmarks); i++)
        if (strcmp(function, landmarks[i].function) == 0 && strstr(file, landmarks[i].file))
            traits |= landmarks[i].traits;
    return traits | TRAIT_INTERNAL;
}

static uint32_t intern_frame(struct state *state, uint32_t caller, const char *file,
                             const char *function, int line) {
    struct frame frame = {.caller = caller, .line = (uint32_t)line};
    frame.file = interner_add(&state->strings, file, strlen(file));
    frame.function = interner_add(&state->strings, function, strlen(function));
    if (frame.file == NO_ID || frame.function == NO_ID)
        return NO_ID;
    return interner_add(&state->frames, &frame, sizeof frame);
}

uint32_t stacks_marker(struct state *state, uint32_t caller, const char *text) {
    return intern_frame(state, caller, text, "", 0);
}

static __attribute__((noinline)) struct level describe(struct state *state, uint32_t caller,
                                                       const struct position *position) {
    char file[PATH_MAX], function[LONGEST_NAME];
    cpython_utf8(position->code->co_filename, file, sizeof file);
    cpython_utf8(position->code->co_name, function, sizeof function);
    uint32_t stack = intern_frame(state, caller, file, function, cpython_line(position));
    return (struct level){position->code, position->offset, stack, traits_of(file, function)};
}

static struct level level_for(struct state *state, uint32_t caller, const struct position *position,
                              uint64_t now) {
    uint64_t hash =
        hash_mix((uintptr_t)position->code + ((uint64_t)caller << 32 | (uint32_t)position->offset));
    struct cached_level *cached = &cache[hash >> (64 - CACHE_BITS)];
    if (cached->epoch != now || cached->caller != caller || cached->level.code != position->code ||
        cached->level.offset != position->offset)
        *cached = (struct cached_level){now, caller, describe(state, caller, position)};
    return cached->level;
}

static void find_modules(const struct thread_stack *thread, struct move *move) {
    for (size_t i = thread->depth; i-- > 0;) {
        uint32_t traits = thread->levels[i].traits;
        if (!(traits & TRAIT_INTERNAL))
            return;
        if (traits & (TRAIT_MODULE_CALL | TRAIT_MODULE_MOVE))
            move->model = cpython_first_argument(&thread->walked[thread->depth - 1 - i]);
        if (traits & TRAIT_MODULE_CALL && !move->module)
            move->module = move->model;
        if (traits & TRAIT_PARALLEL_CALL && !move->parallel_call)
            move->parallel_call = thread->levels[i].stack;
    }
}

bool stacks_capture(struct state *state, uint32_t base, struct move *move) {
    struct thread_stack *thread = this_thread();
    if (!thread)
        return false;
    size_t depth = cpython_walk(thread->walked, MOST_FRAMES + 1);
    if (depth > MOST_FRAMES) {
        depth = MOST_FRAMES;
        base = stacks_marker(state, base, "<deeper frames left out>");
    }
    struct level *levels = thread->levels;
    const struct position *outermost = thread->walked + depth;
    size_t shared = depth < thread->depth ? depth : thread->depth, fork = 0;
    while (fork < shared && levels[fork].code == (outermost - 1 - fork)->code &&
           levels[fork].offset == (outermost - 1 - fork)->offset)
        fork++;
    *move = (struct move){.levels = levels, .depth = depth, .fork = fork};
    if (fork < thread->depth)
        move->left = levels[fork];

    uint64_t now = atomic_load_explicit(&epoch, memory_order_relaxed);
    size_t valid = thread->epoch == now && thread->base == base ? fork : 0;
    struct level caller = valid ? levels[valid - 1] : (struct level){.stack = base};
    for (size_t i = valid; i < depth && caller.stack != NO_ID; i++) {
        levels[i] = level_for(state, caller.stack, outermost - 1 - i, now);
        levels[i].traits |= caller.traits & INHERITED_TRAITS;
        caller = levels[i];
    }
    thread->epoch = now;
    thread->base = base;
    thread->depth = caller.stack == NO_ID ? 0 : depth;
    move->stack = caller.stack;
    find_modules(thread, move);
    return caller.stack != NO_ID;
}
