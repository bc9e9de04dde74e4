/* Starting and stopping CUPTI. */
#include "binding/binding.h"

#include "capture/cupti/cupti.h"
#include "capture/driver.h"

static PyObject *start_cupti(PyObject *module, PyObject *args) {
    int cuda_major, kernels, uncached, beside_profiler;
    if (!PyArg_ParseTuple(args, "ippp", &cuda_major, &kernels, &uncached, &beside_profiler))
        return NULL;
    return Py_BuildValue(
        "z", driver_start((struct driver_options){cuda_major, kernels, uncached, beside_profiler}));
}

/* CUPTI may wait for another thread's driver call, and that thread for the GIL. */
static void without_gil(void (*action)(void)) {
    PyThreadState *thread = PyEval_SaveThread();
    action();
    PyEval_RestoreThread(thread);
}

static PyObject *stop_cupti(PyObject *module, PyObject *activity_only) {
    without_gil(activity_only == Py_True ? cupti_yield_activity : cupti_stop);
    Py_RETURN_NONE;
}

static PyObject *totals(PyObject *module, PyObject *unused) {
    without_gil(cupti_flush);
    struct cupti_totals counts = cupti_totals();
    return Py_BuildValue("zKKKKK", counts.activity_refusal, U64(counts.kernel_records),
                         U64(counts.dropped_records), U64(counts.unjoined_records),
                         U64(counts.memory_records), U64(counts.memory_mismatches));
}

static PyObject *pool_bytes(PyObject *module, PyObject *args) {
    int device;
    if (!PyArg_ParseTuple(args, "i", &device))
        return NULL;
    return PyLong_FromUnsignedLongLong(cupti_pool_bytes(device));
}

PyMethodDef driver_methods[] = {
    {"start_cupti", start_cupti, METH_VARARGS, NULL},
    {"stop_cupti", stop_cupti, METH_O, NULL},
    {"cupti_totals", totals, METH_NOARGS, NULL},
    {"pool_bytes", pool_bytes, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
