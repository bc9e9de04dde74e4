/* Following CUDA: its allocator, CUPTI, and what was there before the recording. */
#include "binding/binding.h"

#include "hooks/adopted_segments.h"
#include "hooks/cuda_allocator.h"
#include "hooks/driver.h"

static PyObject *hook_cuda_allocator(PyObject *module, PyObject *is_pluggable) {
    adopted_forget();
    return PyBool_FromLong(cuda_allocator_hook(is_pluggable == Py_True));
}

static PyObject *allocator_hides_tensors(PyObject *module, PyObject *unused) {
    return PyBool_FromLong(cuda_allocator_hides_tensors());
}

static PyObject *standing_refusal(PyObject *module, PyObject *unused) {
    int device = cuda_allocator_standing_refusal();
    return device < 0 ? Py_NewRef(Py_None) : PyLong_FromLong(device);
}

static PyObject *adopt_segment(PyObject *module, PyObject *args) {
    int device;
    unsigned long long address, size;
    if (!PyArg_ParseTuple(args, "iKK", &device, &address, &size))
        return NULL;
    adopted_add_segment(device, address, size);
    Py_RETURN_NONE;
}

static PyObject *set_lump(PyObject *module, PyObject *args) {
    int pool, device;
    unsigned long long size;
    if (!PyArg_ParseTuple(args, "iiK", &pool, &device, &size) || !check_pool(pool))
        return NULL;
    adopted_set_lump((enum pool)pool, device, size);
    Py_RETURN_NONE;
}

/* No CUPTI call is made with the GIL. CUPTI may wait for another thread's driver call, and that
 * thread for the GIL. */
static PyObject *start_cupti(PyObject *module, PyObject *args) {
    int cuda_major, launches, records;
    if (!PyArg_ParseTuple(args, "ipi", &cuda_major, &launches, &records))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const char *refusal = driver_start(cuda_major, launches, (enum cupti_records)records);
    PyEval_RestoreThread(thread);
    return Py_BuildValue("z", refusal);
}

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

static PyObject *timed_launches(PyObject *module, PyObject *args) {
    int device;
    if (!PyArg_ParseTuple(args, "i", &device))
        return NULL;
    return PyLong_FromUnsignedLongLong(cupti_timed_launches(device));
}

PyMethodDef driver_methods[] = {
    {"hook_cuda_allocator", hook_cuda_allocator, METH_O, NULL},
    {"allocator_hides_tensors", allocator_hides_tensors, METH_NOARGS, NULL},
    {"standing_refusal", standing_refusal, METH_NOARGS, NULL},
    {"adopt_segment", adopt_segment, METH_VARARGS, NULL},
    {"set_lump", set_lump, METH_VARARGS, NULL},
    {"timed_launches", timed_launches, METH_VARARGS, NULL},
    {"start_cupti", start_cupti, METH_VARARGS, NULL},
    {"stop_cupti", stop_cupti, METH_O, NULL},
    {"cupti_totals", totals, METH_NOARGS, NULL},
    {"pool_bytes", pool_bytes, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
