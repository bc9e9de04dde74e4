/* Holds the program still while a Python callback, the heap scan, runs on a thread of its own.
 *
 * Threads are held only where they have just let go of the GIL, so to the program a pause looks
 * like any other thread's turn. The fresh thread has none of the program's thread-local modes,
 * such as Dynamo's or a fake-tensor mode. No pause begins during a backward pass, and no backward
 * pass begins during a pause, because reading a saved tensor meanwhile can crash. Setting a
 * tensor's `grad`, or the hooks of a saved tensor, counts as such a pass.
 */
#pragma once

#include "stack/cpython.h"

/* The callback's one argument has these bits. */
enum pause_reason {
    PAUSE_STEP = 1,
    PAUSE_NEW_MODEL = 2,
    PAUSE_REFUSAL = 4,     /* the allocator has refused a request */
    PAUSE_IN_AUTOCAST = 8, /* no reason, but a fact about the paused thread */
};

/* Needs the GIL. Sets what a requested pause calls; NULL waits out a running one and ends them.
 * `probe` runs on the paused thread, and returns further bits for the argument. */
void pause_set_callback(PyObject *callback, unsigned (*probe)(void));

/* Sets what is asked first, with the GIL, when a step is the only reason for a pause. If it returns
 * true there is none. It may be NULL. */
void pause_set_step_filter(bool (*is_answered)(void));

/* Needs the GIL. Has `callback` called once, in a pause, before the next operation of any thread.
 * NULL takes that back. */
void pause_before_next_operation(PyObject *callback);

/* From any thread, under any lock: this thread will pause at its next pause point. A refusal is
 * taken up by whichever thread comes first once no backward pass runs. */
void pause_request(enum pause_reason reason);

/* These stand in for PyTorch's PyEval_SaveThread and PyEval_RestoreThread. A pause holds back
 * new operations, as they may change what the scan reads. The end of
 * one is a pause point, unless it lies inside another, whose work may be half done. */
PyThreadState *pause_operation_begins(void);
void pause_operation_ends(PyThreadState *thread);

/* These two are for the callback. It may read tensors only between pause_read_tensors(true) and
 * (false), and only once no thread is in an operation that could change one. Held threads then wait
 * without a limit, so it must take no lock meanwhile. False if one has already gone on. */
bool pause_read_tensors(bool begins);
bool pause_is_in_operation(unsigned long thread);

/* Whether the caller is the callback's thread. It is safe inside an allocator. */
bool pause_is_this_thread(void);

/* These need the GIL, and may release it. */

/* A pause point for a thread that holds the GIL. */
void pause_if_requested(void);
/* Calls `callback` in a pause, now. False if no thread could start or a backward pass goes on. */
bool pause_and_call(PyObject *callback, unsigned argument);
void pause_backward_begins(void);
void pause_backward_ends(void);
