/* Ending the process, where Python has no say in it. */
#include "binding/binding.h"

#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>

static PyObject *die_with_parent(PyObject *module, PyObject *unused) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Py_RETURN_NONE;
}

static void *exit_later(void *packed) {
    sleep((uintptr_t)packed >> 8);
    _exit((int)((uintptr_t)packed & 0xFF));
}

static PyObject *exit_in(PyObject *module, PyObject *args) {
    unsigned seconds;
    unsigned char status;
    if (!PyArg_ParseTuple(args, "Ib", &seconds, &status))
        return NULL;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error =
        pthread_create(&thread, NULL, exit_later, (void *)((uintptr_t)seconds << 8 | status));
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = error;
    return error ? PyErr_SetFromErrno(PyExc_OSError) : Py_NewRef(Py_None);
}

PyMethodDef exiting_methods[] = {
    {"die_with_parent", die_with_parent, METH_NOARGS, NULL},
    {"exit_in", exit_in, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
