/* One thread's chain of frames as it was last seen, to find the part that has changed since.
 *
 * Following the chain waits for each frame before it can load the next. Checking it against a copy
 * does not, and so is several times faster on a deep stack. Only the owning thread may use it.
 */
#pragma once

#include "stack/cpython.h"

enum { LONGEST_CHAIN = 512, CHAIN_HINTS = 256 };

struct chain_link {
    void *frame; /* followed only once the living chain has led to it */
    uint64_t mark;
};

/* Zeroed at first. */
struct chain {
    size_t length;
    bool is_cut;                                /* it goes on beyond its outermost link */
    uint16_t hints[CHAIN_HINTS];                /* by a frame's address: where it may be */
    struct chain_link links[LONGEST_CHAIN + 1]; /* outermost first, from 1; link 0 is empty */
    void *changed[LONGEST_CHAIN];               /* scratch space */
};

/* Takes the thread's innermost frame, and returns how many outer links are as they were. */
size_t chain_update(struct chain *chain, void *frame);
