/* Starting, feeding and stopping the recorder. */
#include "binding/binding.h"

#include "hooks/backward.h"
#include "hooks/signal_hooks.h"
#include "hooks/torch_hooks.h"
#include "pause/pause.h"
#include "recorder/idle_checks.h"
#include "recorder/recorder.h"
#include "stack/landmarks.h"
#include "stack/origin.h"
#include "stack/stacks.h"

static PyObject *set_origins(PyObject *module, PyObject *rules) {
    if (recorder_progress().recording)
        return PyErr_Format(PyExc_RuntimeError, "origins cannot change during a recording");
    origin_clear_rules();
    for (Py_ssize_t i = 0; i < PyList_Size(rules); i++) {
        const char *prefix;
        int origin;
        if (!PyArg_ParseTuple(PyList_GET_ITEM(rules, i), "yi", &prefix, &origin))
            return NULL;
        if (!origin_add_rule(prefix, (enum origin)origin))
            return PyErr_NoMemory();
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *set_landmarks(PyObject *module, PyObject *rows) {
    if (recorder_progress().recording)
        return PyErr_Format(PyExc_RuntimeError, "landmarks cannot change during a recording");
    landmarks_clear();
    for (Py_ssize_t i = 0; i < PyList_Size(rows); i++) {
        const char *role, *file, *function;
        if (!PyArg_ParseTuple(PyList_GET_ITEM(rows, i), "sss", &role, &file, &function))
            return NULL;
        if (!landmarks_add(role, file, function))
            return PyErr_Format(PyExc_ValueError, "cannot follow %s as a %s", function, role);
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* A converter for PyArg_ParseTuple. A path that is too long to open is left empty. */
static int to_path(PyObject *name, void *path) {
    PyObject *bytes;
    if (!PyUnicode_FSConverter(name, &bytes))
        return 0;
    size_t length = (size_t)PyBytes_GET_SIZE(bytes);
    memcpy(path, PyBytes_AS_STRING(bytes), length < PATH_MAX ? length + 1 : 0);
    Py_DECREF(bytes);
    return 1;
}

static bool parse_trace(PyObject *args, struct sink_request *trace) {
    unsigned long long cap = 0;
    *trace = (struct sink_request){.fd = -1};
    if (!PyArg_ParseTuple(args, "|iKO&I", &trace->fd, &cap, to_path, trace->placement.path,
                          &trace->placement.ranks))
        return false;
    trace->cap = cap;
    trace->may_map =
        trace->fd >= 0 && storage_medium(trace->fd) != MEDIUM_NETWORK && signal_hooks_install();
    return true;
}

static PyObject *start(PyObject *module, PyObject *args) {
    struct sink_request trace;
    if (!parse_trace(args, &trace))
        return NULL;
    stacks_install();
    errno = recorder_start(trace.fd >= 0 ? &trace : NULL);
    return errno ? PyErr_SetFromErrno(PyExc_OSError) : PyBool_FromLong(recorder_has_courier());
}

static PyObject *open_trace(PyObject *module, PyObject *args) {
    struct sink_request trace;
    if (!parse_trace(args, &trace))
        return NULL;
    errno = recorder_open_trace(&trace);
    return errno ? PyErr_SetFromErrno(PyExc_OSError) : PyBool_FromLong(recorder_has_courier());
}

static PyObject *flush(PyObject *module, PyObject *unused) {
    recorder_flush();
    Py_RETURN_NONE;
}

static PyObject *trace_moved(PyObject *module, PyObject *args) {
    struct placement placement = {0};
    if (!PyArg_ParseTuple(args, "O&I", to_path, placement.path, &placement.ranks))
        return NULL;
    recorder_trace_moved(&placement);
    Py_RETURN_NONE;
}

static PyObject *is_on_network(PyObject *module, PyObject *args) {
    int fd;
    if (!PyArg_ParseTuple(args, "i", &fd))
        return NULL;
    return PyBool_FromLong(storage_medium(fd) == MEDIUM_NETWORK);
}

static PyObject *stop(PyObject *module, PyObject *args) {
    int program_failed = false;
    if (!PyArg_ParseTuple(args, "|p", &program_failed))
        return NULL;
    pause_set_callback(NULL, NULL);
    stop_host_sampling();
    return PyLong_FromLong(recorder_stop(program_failed));
}

static PyObject *hook_torch(PyObject *module, PyObject *args) {
    PyObject *run_backward, *grad;
    if (!PyArg_ParseTuple(args, "OO", &run_backward, &grad))
        return NULL;
    const char *missing = torch_hooks_install();
    if (!missing && !backward_hook_install(run_backward))
        missing = "the autograd engine's run_backward";
    if (!missing && !backward_grad_hook_install(grad))
        missing = "the setting of a tensor's grad";
    return Py_BuildValue("z", missing);
}

static PyObject *adopt(PyObject *module, PyObject *args) {
    int pool, device;
    unsigned long long address, size;
    if (!PyArg_ParseTuple(args, "iiKK", &pool, &device, &address, &size) || !check_pool(pool))
        return NULL;
    recorder_adopt((enum pool)pool, device, address, size);
    Py_RETURN_NONE;
}

static PyObject *mark_step(PyObject *module, PyObject *unused) {
    recorder_mark_step();
    pause_if_requested();
    Py_RETURN_NONE;
}

static PyObject *optimizer_step(PyObject *module, PyObject *args) {
    PyObject *optimizer, *step_args, *step_kwargs;
    if (!PyArg_UnpackTuple(args, "optimizer_step", 3, 3, &optimizer, &step_args, &step_kwargs))
        return NULL;
    recorder_optimizer_step(optimizer);
    pause_if_requested();
    Py_RETURN_NONE;
}

static PyObject *note(PyObject *module, PyObject *args) {
    const char *key, *bytes;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "sy#", &key, &bytes, &length))
        return NULL;
    recorder_note(key, bytes, (size_t)length);
    Py_RETURN_NONE;
}

static unsigned probe_thread(void) {
    return torch_in_autocast() ? PAUSE_IN_AUTOCAST : 0;
}

static PyObject *on_pause(PyObject *module, PyObject *callback) {
    pause_set_callback(callback, probe_thread);
    Py_RETURN_NONE;
}

static PyObject *before_next_operation(PyObject *module, PyObject *callback) {
    pause_before_next_operation(callback == Py_None ? NULL : callback);
    Py_RETURN_NONE;
}

static PyObject *watch(PyObject *module, PyObject *args) {
    unsigned long long tick, tensor_rise, host_rise, step_kind;
    PyObject *ticks;
    if (!PyArg_ParseTuple(args, "KKKKO!", &tick, &tensor_rise, &host_rise, &step_kind,
                          &PyTuple_Type, &ticks))
        return NULL;
    struct idle_checks later = {.count = Py_MIN(PyTuple_GET_SIZE(ticks), MOST_IDLE_CHECKS)};
    for (size_t i = 0; i < later.count; i++)
        later.ticks[i] = PyLong_AsUnsignedLongLong(PyTuple_GET_ITEM(ticks, i));
    if (PyErr_Occurred())
        return NULL;
    idle_checks_watch((struct watch){tick, tensor_rise, host_rise, step_kind}, later);
    pause_set_step_filter(later.count ? idle_checks_answer : NULL);
    Py_RETURN_NONE;
}

static PyObject *call_paused(PyObject *module, PyObject *callback) {
    return PyBool_FromLong(pause_and_call(callback, probe_thread()));
}

static PyObject *read_tensors(PyObject *module, PyObject *begins) {
    return PyBool_FromLong(pause_read_tensors(begins == Py_True));
}

static PyObject *is_in_operation(PyObject *module, PyObject *thread) {
    unsigned long id = PyLong_AsUnsignedLong(thread);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(pause_is_in_operation(id));
}

/* Calls the first argument with the others. */
static PyObject *call_between_pauses(PyObject *module, PyObject *const *args, Py_ssize_t count,
                                     PyObject *keywords) {
    if (count == 0)
        return PyErr_Format(PyExc_TypeError, "there is nothing to call");
    pause_backward_begins();
    PyObject *result = PyObject_Vectorcall(args[0], args + 1, (size_t)count - 1, keywords);
    pause_backward_ends();
    return result;
}

PyMethodDef recording_methods[] = {
    {"set_origins", set_origins, METH_O, NULL},
    {"set_landmarks", set_landmarks, METH_O, NULL},
    {"start", start, METH_VARARGS, NULL},
    {"open_trace", open_trace, METH_VARARGS, NULL},
    {"flush", flush, METH_NOARGS, NULL},
    {"trace_moved", trace_moved, METH_VARARGS, NULL},
    {"is_on_network", is_on_network, METH_VARARGS, NULL},
    {"stop", stop, METH_VARARGS, NULL},
    {"hook_torch", hook_torch, METH_VARARGS, NULL},
    {"adopt", adopt, METH_VARARGS, NULL},
    {"mark_step", mark_step, METH_NOARGS, NULL},
    {"optimizer_step", optimizer_step, METH_VARARGS, NULL},
    {"note", note, METH_VARARGS, NULL},
    {"on_pause", on_pause, METH_O, NULL},
    {"before_next_operation", before_next_operation, METH_O, NULL},
    {"watch", watch, METH_VARARGS, NULL},
    {"call_paused", call_paused, METH_O, NULL},
    {"read_tensors", read_tensors, METH_O, NULL},
    {"is_in_operation", is_in_operation, METH_O, NULL},
    {"call_between_pauses", (PyCFunction)(void (*)(void))call_between_pauses,
     METH_FASTCALL | METH_KEYWORDS, NULL},
    {NULL, NULL, 0, NULL},
};
