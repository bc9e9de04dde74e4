/* Fetches into the processor's cache what the next event will need, while PyTorch goes on working.
 *
 * An event looks into several tables, each time with what the one before gave it, and PyTorch has
 * meanwhile pushed them out of the cache. But steps repeat their events in order. So each event
 * notes, with the event before it, which places it used. Nothing depends on a guess being right,
 * and the addresses are never followed. The caller serialises all access. A zeroed struct is ready
 * for use.
 */
#pragma once

#include "base/map.h"

enum { FORESIGHT_BITS = 12, FORESEEN_PLACES = 7 };

struct foresight {
    size_t latest;
    struct successor {
        _Alignas(CACHE_LINE) const void *places[FORESEEN_PLACES];
        const struct successor *successor;
    } after[1 << FORESIGHT_BITS];
};

/* `event` is a number that tells this event from the step's others. Repeat a place rather than
 * leave one NULL, which is slow to fetch. */
static inline void foresee_next(struct foresight *foresight, uint64_t event,
                                const void *const used[FORESEEN_PLACES]) {
    struct successor *this = &foresight->after[foresight->latest];
    foresight->latest = hash_index(event, FORESIGHT_BITS);
    const struct successor *next = this->successor = &foresight->after[foresight->latest];
#pragma GCC unroll 8
    for (size_t i = 0; i < FORESEEN_PLACES; i++) {
        this->places[i] = used[i];
        __builtin_prefetch(next->places[i]);
    }
    __builtin_prefetch(next->successor);
}
