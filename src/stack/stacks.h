/* Turns the calling thread's Python frames into a stack id, without the GIL.
 *
 * Calls that take a state must be serialised by the caller. Each thread remembers its last stack,
 * so an event pays for checking it and for looking up only the frames that changed. The later
 * events of one operation do not even check it.
 */
#pragma once

#include "stack/chain.h"
#include "state/state.h"

enum { MOST_FRAMES = 255 }; /* a deeper stack keeps its innermost frames, under a marker */

enum trait {
    TRAIT_LIBRARY = 1,       /* this frame is not in the user's code */
    TRAIT_MODULE_CALL = 2,   /* this frame calls an nn.Module, which is its first argument */
    TRAIT_MODULE_MOVE = 4,   /* likewise, but it moves or casts the module */
    TRAIT_PARALLEL_CALL = 8, /* this frame is DataParallel's forward */
    TRAIT_GRAPH_CALL = 16,   /* this frame calls an fx.GraphModule, as torch.compile makes them */
    /* The rest hold for every frame below the one that sets them. */
    TRAIT_INTERNAL = 32, /* no loop here is the program's step */
    TRAIT_IN_MODULE = 64,
    TRAIT_IN_CONSTRUCTOR = 128,
    TRAIT_IN_PARALLEL_WORKER = 256,
    TRAIT_IN_LAZY_SETUP = 512, /* a wrapper prepares each of its layers, within its first call */
};

/* One frame, and all that follows from it and its callers. */
struct level {
    PyCodeObject *code; /* only compared: it may be dead */
    int offset;
    uint32_t stack;
    uint32_t parallel_call; /* the stack of the innermost DataParallel call, or 0 */
    uint16_t traits;
    /* The depths of the innermost call of a module, and of the outermost call or move; or 0. */
    uint8_t module_depth, model_depth;
};

struct whereabouts {
    PyThreadState *python; /* NULL on a thread that runs no Python */
    uint64_t operation;    /* differs from each of the thread's PyTorch calls to the next */
    bool is_inside;        /* it is in that call, and not in Python code which that has called */
};

/* Only compared: they may be dead. Each is NULL if there is none. */
struct modules_called {
    const void *innermost, *innermost_type; /* the nn.Module being called */
    const void *model;                      /* the outermost one being called or moved */
};

/* What one thread remembers. Zeroed at first. */
struct thread_stack {
    struct whereabouts last; /* as of the last capture */
    uint32_t epoch;
    size_t depth;
    struct modules_called modules;
    struct level levels[MOST_FRAMES + 1]; /* outermost first, from 1; level 0 is the base */
    void *frames[MOST_FRAMES + 1];        /* of those levels */
    uint8_t depths[LONGEST_CHAIN + 1];    /* by link: how many levels lead up to and include it */
    struct chain chain;
};

/* How one thread got from its last stack to this one. Valid until that thread's next capture. */
struct move {
    uint32_t stack;
    const struct level *levels; /* outermost first */
    size_t depth;
    size_t fork;                   /* the first level that differs, or `depth` */
    const PyCodeObject *left_code; /* what stood at `fork` before, or NULL */
    int left_offset;
    const void *module, *module_type, *model; /* as in `struct modules_called` */
    uint32_t traits, parallel_call;           /* of the innermost level */
};

/* Needs the GIL. Starts watching for code objects to die, as their addresses get reused. */
void stacks_install(void);

/* Call when stack ids start afresh in a new state. */
void stacks_forget(void);

/* The thread's frames are placed under the stack `base`. False if there is no memory. */
bool stacks_capture(struct state *state, struct thread_stack *thread, struct whereabouts now,
                    uint32_t base, struct move *move);

/* Where in its cache the latest capture that looked a frame up did so. Never follow it. */
const void *stacks_latest_place(void);

/* A frame with no function that stands for a fact about the stack. NO_ID if there is no memory. */
uint32_t stacks_marker(struct state *state, uint32_t caller, const char *text);
