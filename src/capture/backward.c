#include "capture/backward.h"

#include "capture/pause.h"
#include "capture/recorder.h"

static PyCFunctionWithKeywords real_run_backward;

/* The real function turns C++ exceptions into Python ones, so it always returns here. */
static PyObject *run_backward(PyObject *engine, PyObject *args, PyObject *keywords) {
    pause_backward_begins();
    recorder_backward_begins();
    PyObject *result = real_run_backward(engine, args, keywords);
    recorder_backward_ends();
    pause_backward_ends();
    pause_if_requested();
    return result;
}

bool backward_hook_install(PyObject *descriptor) {
    if (real_run_backward)
        return true;
    if (!Py_IS_TYPE(descriptor, &PyMethodDescr_Type))
        return false;
    PyMethodDef *method = ((PyMethodDescrObject *)descriptor)->d_method;
    if (method->ml_flags != (METH_VARARGS | METH_KEYWORDS))
        return false;
    /* Had a later PyTorch made the table constant, a plain store would crash the program. The
     * kernel copies through a pipe with an error instead. */
    PyCFunctionWithKeywords hook = run_backward;
    PyCFunctionWithKeywords real = (PyCFunctionWithKeywords)(void (*)(void))method->ml_meth;
    int ends[2];
    if (pipe(ends) != 0)
        return false;
    if (write(ends[1], &hook, sizeof hook) == sizeof hook &&
        read(ends[0], &method->ml_meth, sizeof hook) == sizeof hook)
        real_run_backward = real;
    close(ends[0]);
    close(ends[1]);
    return real_run_backward != NULL;
}
