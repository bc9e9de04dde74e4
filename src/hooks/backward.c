#include "hooks/backward.h"

#include "pause/pause.h"
#include "recorder/recorder.h"

static PyCFunctionWithKeywords real_run_backward;
static setter real_set_grad;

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

/* PyTorch lets go of the GIL as it destroys the old gradient, which `grad` then still points to.
 * So a scan must keep clear of this as of a backward pass. */
static int set_grad(PyObject *tensor, PyObject *value, void *closure) {
    pause_backward_begins();
    int result = real_set_grad(tensor, value, closure);
    pause_backward_ends();
    return result;
}

/* Had a later PyTorch made its tables constant, a plain store would crash the program. The kernel
 * copies through a pipe with an error instead. */
static bool store_pointer(void *place, void *pointer) {
    int ends[2];
    if (pipe(ends) != 0)
        return false;
    bool stored = write(ends[1], &pointer, sizeof pointer) == sizeof pointer &&
                  read(ends[0], place, sizeof pointer) == sizeof pointer;
    close(ends[0]);
    close(ends[1]);
    return stored;
}

bool backward_hook_install(PyObject *descriptor) {
    if (real_run_backward)
        return true;
    if (!Py_IS_TYPE(descriptor, &PyMethodDescr_Type))
        return false;
    PyMethodDef *method = ((PyMethodDescrObject *)descriptor)->d_method;
    if (method->ml_flags != (METH_VARARGS | METH_KEYWORDS))
        return false;
    PyCFunctionWithKeywords real = (PyCFunctionWithKeywords)(void (*)(void))method->ml_meth;
    if (store_pointer(&method->ml_meth, (void *)run_backward))
        real_run_backward = real;
    return real_run_backward != NULL;
}

bool backward_grad_hook_install(PyObject *descriptor) {
    if (real_set_grad)
        return true;
    if (!Py_IS_TYPE(descriptor, &PyGetSetDescr_Type))
        return false;
    PyGetSetDef *attribute = ((PyGetSetDescrObject *)descriptor)->d_getset;
    setter real = attribute->set;
    if (real && store_pointer(&attribute->set, (void *)set_grad))
        real_set_grad = real;
    return real_set_grad != NULL;
}
