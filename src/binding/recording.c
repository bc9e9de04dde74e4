/* Starting, feeding and stopping the recorder. */
#include "binding/binding.h"

#include "capture/backward.h"
#include "capture/driver.h"
#include "capture/host.h"
#include "capture/pause.h"
#include "capture/recorder.h"
#include "capture/torch_hooks.h"
#include "stack/origin.h"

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

static PyObject *start(PyObject *module, PyObject *args) {
    int fd;
    unsigned long long cap;
    if (!PyArg_ParseTuple(args, "iK", &fd, &cap))
        return NULL;
    errno = stacks_install() ? recorder_start(fd, cap) : ENOMEM;
    return errno ? PyErr_SetFromErrno(PyExc_OSError) : Py_NewRef(Py_None);
}

static PyObject *stop(PyObject *module, PyObject *unused) {
    pause_set_callback(NULL, NULL);
    /* CUPTI may wait for another thread's driver call, and that thread for the GIL. */
    PyThreadState *thread = PyEval_SaveThread();
    driver_stop();
    int error = recorder_stop();
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(error);
}

static PyObject *hook_torch(PyObject *module, PyObject *run_backward) {
    const char *missing = torch_hooks_install();
    if (!missing && !backward_hook_install(run_backward))
        missing = "the autograd engine's run_backward";
    return Py_BuildValue("z", missing);
}

static PyObject *start_cupti(PyObject *module, PyObject *args) {
    int cuda_major;
    if (!PyArg_ParseTuple(args, "i", &cuda_major))
        return NULL;
    return Py_BuildValue("z", driver_start(cuda_major));
}

static enum pool tensor_pool(int device) {
    return device < 0 ? POOL_CPU_TENSORS : POOL_CUDA_TENSORS;
}

static PyObject *adopt(PyObject *module, PyObject *args) {
    int device;
    unsigned long long address, size;
    if (!PyArg_ParseTuple(args, "iKK", &device, &address, &size))
        return NULL;
    recorder_adopt(tensor_pool(device), Py_MAX(device, 0), address, size);
    Py_RETURN_NONE;
}

static PyObject *mark_step(PyObject *module, PyObject *unused) {
    recorder_mark_step();
    pause_if_requested();
    Py_RETURN_NONE;
}

static PyObject *optimizer_step(PyObject *module, PyObject *optimizer) {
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

static PyObject *on_pause(PyObject *module, PyObject *callback) {
    pause_set_callback(callback, torch_in_autocast);
    Py_RETURN_NONE;
}

static PyObject *watch(PyObject *module, PyObject *args) {
    unsigned long long tick, tensor_bytes, host_bytes;
    if (!PyArg_ParseTuple(args, "KKK", &tick, &tensor_bytes, &host_bytes))
        return NULL;
    recorder_watch((struct watch){tick, tensor_bytes, host_bytes});
    Py_RETURN_NONE;
}

static PyObject *call_paused(PyObject *module, PyObject *callback) {
    return PyBool_FromLong(pause_and_call(callback, torch_in_autocast()));
}

static PyObject *progress(PyObject *module, PyObject *unused) {
    struct progress now = recorder_progress();
    return Py_BuildValue("NKKiKKK", PyBool_FromLong(now.recording), U64(now.ticks), U64(now.steps),
                         (int)now.step_kind, U64(now.time_ns), U64(now.tensor_bytes),
                         U64(now.host_bytes));
}

static void read_live_bytes(const struct state *state, void *space_then_bytes) {
    uint64_t *value = space_then_bytes;
    *value = state->ledger.spaces[*value].live_bytes;
}

static PyObject *live_bytes(PyObject *module, PyObject *args) {
    int device;
    if (!PyArg_ParseTuple(args, "i", &device))
        return NULL;
    uint64_t value = space_of(tensor_pool(device), Py_MAX(device, 0));
    return recorder_read(read_live_bytes, &value) ? PyLong_FromUnsignedLongLong(value)
                                                  : Py_NewRef(Py_None);
}

static PyObject *find_block(PyObject *module, PyObject *address) {
    uint64_t start = PyLong_AsUnsignedLongLong(address);
    if (PyErr_Occurred())
        return NULL;
    struct found_block block = recorder_find_tensor(start);
    return block.size ? Py_BuildValue("KI", U64(block.size), block.site) : Py_NewRef(Py_None);
}

/* Copied out first, as making a Python object can free a tensor and so take the lock again. */
struct file_list {
    size_t next_frame;
    struct interner names;
};

static void read_files(const struct state *state, void *context) {
    struct file_list *files = context;
    for (; files->next_frame < interner_count(&state->frames); files->next_frame++) {
        size_t length;
        uint32_t file = state_frame(state, (uint32_t)files->next_frame)->file;
        const char *name = interner_get(&state->strings, file, &length);
        if (interner_add(&files->names, name, length) == NO_ID)
            return;
    }
}

static PyObject *files_since(PyObject *module, PyObject *first_frame) {
    struct file_list files = {.next_frame = PyLong_AsSize_t(first_frame)};
    if (PyErr_Occurred())
        return NULL;
    recorder_read(read_files, &files);
    PyObject *names = PyList_New(0);
    for (uint32_t id = 0; names && id < interner_count(&files.names); id++) {
        size_t length;
        const char *name = interner_get(&files.names, id, &length);
        if (!append_new(names, text_from(name, length)))
            Py_CLEAR(names);
    }
    interner_release(&files.names);
    return Py_BuildValue("NK", names, U64(files.next_frame));
}

static PyObject *malloc_usage(PyObject *module, PyObject *unused) {
    struct malloc_usage usage = host_malloc_usage();
    return usage.known ? Py_BuildValue("KK", U64(usage.in_use), U64(usage.free))
                       : Py_NewRef(Py_None);
}

PyMethodDef recording_methods[] = {
    {"set_origins", set_origins, METH_O, NULL},
    {"start", start, METH_VARARGS, NULL},
    {"stop", stop, METH_NOARGS, NULL},
    {"hook_torch", hook_torch, METH_O, NULL},
    {"start_cupti", start_cupti, METH_VARARGS, NULL},
    {"adopt", adopt, METH_VARARGS, NULL},
    {"mark_step", mark_step, METH_NOARGS, NULL},
    {"optimizer_step", optimizer_step, METH_O, NULL},
    {"note", note, METH_VARARGS, NULL},
    {"on_pause", on_pause, METH_O, NULL},
    {"watch", watch, METH_VARARGS, NULL},
    {"call_paused", call_paused, METH_O, NULL},
    {"progress", progress, METH_NOARGS, NULL},
    {"live_bytes", live_bytes, METH_VARARGS, NULL},
    {"find_block", find_block, METH_O, NULL},
    {"files_since", files_since, METH_O, NULL},
    {"malloc_usage", malloc_usage, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
