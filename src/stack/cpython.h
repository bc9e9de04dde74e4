/* Every CPython version difference, and every use of its internals, is behind this header. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>

/* Where one frame stands. The pointers are borrowed, and only compared once the frame is gone. */
struct position {
    PyCodeObject *code;
    void *frame;
    int offset;
};

/* These need no GIL and touch no reference count. The objects must be kept alive by the calling
 * thread's own frames. */

/* The calling thread's chain of frames, which ends with NULL. `thread` may be NULL too. */
void *cpython_innermost_frame(PyThreadState *thread);
void *cpython_caller(void *frame);
/* Tells apart all instructions of all living code objects. */
uint64_t cpython_mark(void *frame);
/* False for a frame that no traceback would show. */
bool cpython_position(void *frame, struct position *position);
int cpython_line(const struct position *position);
const PyObject *cpython_first_argument(void *frame);
/* Writes as much of a str as fits, as UTF-8 with a final NUL, and returns the length. */
size_t cpython_utf8(PyObject *text, char *buffer, size_t size);

/* The rest need the GIL, keep it, run no Python code and hand out borrowed references. */

typedef void (*named_visitor)(PyObject *name, PyObject *value, void *context);

/* A thread's frames, innermost first, at most `limit` of them. */
size_t cpython_walk_thread(PyThreadState *thread, struct position *positions, size_t limit);
void cpython_visit_locals(void *frame, named_visitor visit, void *context);
PyObject *cpython_globals(void *frame);

/* The frame inside a frame object, generator or coroutine, if it still has one. */
void *cpython_frame_of(PyObject *object);

/* Visits attributes that are stored without a dict, and returns the dict if there is one.
 * Asking for `__dict__` would create it and so change the object. */
PyObject *cpython_visit_attributes(PyObject *object, named_visitor visit, void *context);

PyObject *cpython_free_variable(PyCodeObject *code, Py_ssize_t index);

/* The count of new objects that sets off the next collection, or NULL. */
int *cpython_young_count(void);

/* Every object that gc tracks, frozen ones too, while `visit` returns true. It writes to none of
 * them. Returns whether it came to the end. */
bool cpython_visit_tracked(bool (*visit)(PyObject *object, void *context), void *context);
