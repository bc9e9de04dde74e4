#include "stack/chain.h"

static size_t hint_for(const void *frame) {
    return (uintptr_t)frame / 32 % CHAIN_HINTS;
}

static inline bool still_holds(const struct chain_link *link) {
    return cpython_mark(link->frame) == link->mark && cpython_caller(link->frame) == link[-1].frame;
}

/* Goes outwards from a link whose frame lives, and returns the first that has changed, or 0. */
static inline size_t first_change(const struct chain *chain, size_t from) {
    const struct chain_link *link = &chain->links[from];
    for (; link >= &chain->links[4]; link -= 4) {
        if (!still_holds(link) || !still_holds(link - 1) || !still_holds(link - 2) ||
            !still_holds(link - 3))
            break;
    }
    while (link > chain->links && still_holds(link))
        link--;
    return (size_t)(link - chain->links);
}

size_t chain_update(struct chain *chain) {
    size_t kept = 0, count = 0;
    size_t untried = chain->is_cut ? 0 : chain->length; /* a match can lie only this far in */
    void *frame = cpython_innermost_frame();
    for (; frame && count < LONGEST_CHAIN; frame = cpython_caller(frame)) {
        size_t at = chain->hints[hint_for(frame)];
        if (at <= untried && chain->links[at].frame == frame) {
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
