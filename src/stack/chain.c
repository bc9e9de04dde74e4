#include "stack/chain.h"

static size_t hint_for(const void *frame) {
    return (uintptr_t)frame / 32 % CHAIN_HINTS;
}

/* Goes outwards from a link whose frame lives, and returns the first that has changed, or 0. */
static inline size_t first_change(const struct chain *chain, size_t at) {
    void *frame = chain->links[at].frame;
#pragma GCC unroll 4
    for (; at > 0; at--) {
        void *caller = chain->links[at - 1].frame;
        if (cpython_mark(frame) != chain->links[at].mark || cpython_caller(frame) != caller)
            break;
        frame = caller;
    }
    return at;
}

size_t chain_update(struct chain *chain, void *frame) {
    size_t kept = 0, count = 0;
    size_t untried = chain->is_cut ? 0 : chain->length; /* a match can lie only this far in */
    for (; frame && count < LONGEST_CHAIN; frame = cpython_caller(frame)) {
        size_t at = chain->hints[hint_for(frame)];
        if (at <= untried && chain->links[at].frame == frame &&
            chain->links[at].mark == cpython_mark(frame)) {
            size_t change = first_change(chain, at);
            if (change == 0 && at + count <= LONGEST_CHAIN) {
                kept = at;
                break;
            }
            untried = change ? change - 1 : 0;
        }
        chain->changed[count++] = frame;
    }
    chain->is_cut = frame && kept == 0;
    size_t length = kept;
    while (count > 0) {
        frame = chain->changed[--count];
        chain->links[++length] = (struct chain_link){frame, cpython_mark(frame)};
        chain->hints[hint_for(frame)] = (uint16_t)length;
    }
    chain->length = length;
    return kept;
}
