/* The functions of tensorblame._core. python/tensorblame/_core.pyi describes them. */
#pragma once

#include "stack/cpython.h"

#include "state/ledger.h"

extern PyMethodDef request_methods[];
extern PyMethodDef recording_methods[], query_methods[], driver_methods[], decoding_methods[],
    lifetime_methods[], enum_methods[], census_methods[], scanning_methods[], exiting_methods[],
    shape_methods[], host_sampling_methods[], replaying_methods[], metering_methods[];

/* The dtype and a list of the sizes. NULL if an exception is or gets set. */
PyObject *shape_as_tuple(const struct shape *shape);

/* Needs the GIL. Safe to repeat. */
void stop_host_sampling(void);

/* Steals `item`, which may be NULL after a failure. False if an exception is set. */
static inline bool append_new(PyObject *list, PyObject *item) {
    bool appended = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return appended;
}

/* File names can hold surrogates, and a damaged trace can hold anything. */
static inline PyObject *text_from(const char *bytes, size_t length) {
    PyObject *text = PyUnicode_DecodeUTF8(bytes, (Py_ssize_t)length, "surrogatepass");
    if (text)
        return text;
    PyErr_Clear();
    return PyUnicode_DecodeUTF8(bytes, (Py_ssize_t)length, "replace");
}

static inline bool check_pool(int pool) {
    bool known = pool >= 0 && pool < POOL_COUNT;
    if (!known)
        PyErr_Format(PyExc_ValueError, "there is no pool %d", pool);
    return known;
}

/* For Py_BuildValue's "K". */
#define U64(value) ((unsigned long long)(value))
