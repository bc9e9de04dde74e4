/* Where CPython queues the calls that it makes between two bytecodes. `attach` adds one to the
 * queue of another process that runs the same binary. */
#pragma once

#include "stack/cpython.h"

/* python/tensorblame/live/attach/debugger.py describes the fields. */
struct pending_calls {
    uintptr_t interpreter_at, breaker_owner_at, function;
    size_t lock, has_calls, first, last, calls, breaker;
    size_t call_size, capacity;
    unsigned breaker_bit;
    unsigned char unlocked;
    bool lock_is_pointer;
};

/* Needs the GIL, on the main thread. It queues a call that does nothing, and returns false unless
 * that shows where the headers say, as it may not if they were those of another patch release. */
bool pending_calls_locate(struct pending_calls *places);
