/* Which threads are inside a PyTorch operation, between its release of the GIL and its return. */
#pragma once

#include "stack/stacks.h"

#include <stdatomic.h>

struct operation {
    _Atomic unsigned long thread; /* its id; it means nothing while `level` is 0 */
    /* The thread's depth of GIL states at the start. An operation that takes the GIL back, as to
     * free an object, is a level deeper meanwhile. */
    atomic_int level;
    atomic_bool is_held;     /* by a pause, before it has done anything */
    _Atomic uint64_t serial; /* changes whenever the thread gets the GIL back from PyTorch */
};

/* Needs the GIL. NULL if the calling thread is in one already. */
struct operation *operations_begin(const PyThreadState *python);

/* On that thread, without the GIL. False if what ends lies inside another operation. */
bool operations_end(const PyThreadState *python);

/* Where the calling thread is among its PyTorch calls. It needs no GIL. */
struct whereabouts operations_whereabouts(void);

/* Needs the GIL, which orders it with the start of each operation. Held ones do not count. */
bool operations_has(unsigned long thread);

/* For a forked child, in which the other threads are gone. */
void operations_forget(void);
