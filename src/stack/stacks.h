/* Turns the calling thread's Python frames into a stack id, without the GIL.
 *
 * Calls that take a state must be serialised by the caller. Each thread remembers its last stack,
 * so an event pays for one walk and for interning only the frames that changed.
 */
#pragma once

#include "record/state.h"
#include "stack/cpython.h"

enum { MOST_FRAMES = 256 }; /* a deeper stack keeps its innermost frames, under a marker */

enum trait {
    TRAIT_LIBRARY = 1,       /* this frame is not in the user's code */
    TRAIT_MODULE_CALL = 2,   /* this frame calls an nn.Module, which is its first argument */
    TRAIT_MODULE_MOVE = 4,   /* likewise, but it moves or casts the module */
    TRAIT_PARALLEL_CALL = 8, /* this frame is DataParallel's forward */
    /* The rest hold for every frame below the one that sets them. */
    TRAIT_INTERNAL = 16, /* no loop here is the program's step */
    TRAIT_IN_MODULE = 32,
    TRAIT_IN_CONSTRUCTOR = 64,
    TRAIT_IN_PARALLEL_WORKER = 128,
};

struct level {
    PyCodeObject *code; /* only compared: it may be dead */
    int offset;
    uint32_t stack;
    uint32_t traits;
};

/* How one thread got from its last stack to this one. Valid until that thread's next capture. */
struct move {
    uint32_t stack;
    const struct level *levels; /* outermost first */
    size_t depth;
    size_t fork;            /* the first level that differs, or `depth` */
    struct level left;      /* what stood at `fork` before; no code if nothing did */
    const PyObject *module; /* the innermost nn.Module being called, or NULL */
    const PyObject *model;  /* the outermost one being called or moved, or NULL */
    uint32_t parallel_call; /* the stack of the innermost DataParallel call, or 0 */
};

static inline uint32_t move_traits(const struct move *move) {
    return move->depth ? move->levels[move->depth - 1].traits : 0;
}

/* Needs the GIL. Starts watching for code objects to die, as their addresses get reused. */
bool stacks_install(void);

/* Call when stack ids start afresh in a new state. */
void stacks_forget(void);

/* The thread's frames are placed under the stack `base`. False if there is no memory. */
bool stacks_capture(struct state *state, uint32_t base, struct move *move);

/* A frame with no function that stands for a fact about the stack. NO_ID if there is no memory. */
uint32_t stacks_marker(struct state *state, uint32_t caller, const char *text);
