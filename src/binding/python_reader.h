/* Feeds a decoder, which runs without the GIL, from a Python function like a file's `read`. */
#pragma once

#include "stack/cpython.h"

#include "format/input.h"

struct python_reader {
    PyObject *read; /* borrowed */
    PyThreadState *thread;
};

/* Releases the GIL until python_reader_end. A failure of `read` leaves its exception set. */
struct slot_reader python_reader_begin(struct python_reader *reader);
void python_reader_end(struct python_reader *reader);
