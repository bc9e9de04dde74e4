/* Spots a loop going round, from the stacks at which one thread allocates. */
#pragma once

#include "stack/stacks.h"

/* One thread's memory of the call that it is in. Zeroed at first. */
struct call_memory {
    uint32_t first_stack;
    int first_offset;
    const void *first_module;
    uint64_t operation;
};

/* The start of a new pass through a loop. */
struct lap {
    size_t level;  /* of the frame that holds the loop, or that the loop calls */
    int from;      /* the bytecode offset that this frame came back from */
    bool repeated; /* no jump was seen: one call merely began again in the same way */
};

/* `operation` numbers the thread's PyTorch calls, as one of them may allocate many times. */
bool loops_find_lap(struct call_memory *memory, const struct move *move, uint64_t operation,
                    struct lap *lap);
