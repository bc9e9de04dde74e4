/* What another process may ask of a job: a scan, or to begin a recording. */
#include "binding/binding.h"

#include "format/scan_request.h"
#include "stack/pending_calls.h"

static PyObject *take_scan_request(PyObject *module, PyObject *unused) {
    return PyBool_FromLong(scan_request_take());
}

static PyObject *locate_pending_calls(PyObject *module, PyObject *unused) {
    struct pending_calls at;
    if (!pending_calls_locate(&at))
        Py_RETURN_NONE;
    return Py_BuildValue("KKKKKKKKKKKIii", U64(at.interpreter_at), U64(at.breaker_owner_at),
                         U64(at.function), U64(at.lock), U64(at.has_calls), U64(at.first),
                         U64(at.last), U64(at.calls), U64(at.breaker), U64(at.call_size),
                         U64(at.capacity), at.breaker_bit, at.unlocked, at.lock_is_pointer);
}

PyMethodDef request_methods[] = {
    {"take_scan_request", take_scan_request, METH_NOARGS, NULL},
    {"locate_pending_calls", locate_pending_calls, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
