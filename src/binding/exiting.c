/* The exit status, where Python has no say in it. */
#include "binding/binding.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

static _Atomic pid_t owner; /* a forked child's status is its own */
static atomic_int status_for_success;

static void on_process_exit(int status, void *unused) {
    if (status % 256 == 0 && status_for_success && getpid() == owner) {
        (void)fflush(NULL);
        _exit(status_for_success);
    }
}

static PyObject *replace_success(PyObject *module, PyObject *args) {
    int status;
    if (!PyArg_ParseTuple(args, "i", &status))
        return NULL;
    if (!owner && on_exit(on_process_exit, NULL) != 0)
        return PyErr_NoMemory();
    owner = getpid();
    status_for_success = status;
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
    {"replace_success", replace_success, METH_VARARGS, NULL},
    {"exit_in", exit_in, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
