/* Questions about the running recording. */
#include "binding/binding.h"

#include "recorder/host.h"
#include "recorder/recorder.h"

static PyObject *progress(PyObject *module, PyObject *unused) {
    struct progress now = recorder_progress();
    return Py_BuildValue("NKKiKKKKK", PyBool_FromLong(now.recording), U64(now.ticks),
                         U64(now.steps), (int)now.step_kind, U64(now.time_ns),
                         U64(now.tensor_bytes), U64(now.host_bytes), U64(now.tensor_rise),
                         U64(now.host_rise));
}

static void read_live_bytes(const struct state *state, void *space_then_bytes) {
    uint64_t *value = space_then_bytes;
    *value = state->ledger.spaces[*value].live_bytes;
}

static PyObject *live_bytes(PyObject *module, PyObject *args) {
    int pool, device;
    if (!PyArg_ParseTuple(args, "ii", &pool, &device) || !check_pool(pool))
        return NULL;
    uint64_t value = space_of((enum pool)pool, device);
    return recorder_read(read_live_bytes, &value) ? PyLong_FromUnsignedLongLong(value)
                                                  : Py_NewRef(Py_None);
}

static void read_cpu_peak(const struct state *state, void *bytes) {
    *(uint64_t *)bytes = state->ledger.spaces[space_of(POOL_CPU_TENSORS, 0)].peak_bytes;
}

static PyObject *cpu_peak(PyObject *module, PyObject *unused) {
    uint64_t bytes = 0;
    recorder_read(read_cpu_peak, &bytes);
    return PyLong_FromUnsignedLongLong(bytes);
}

static void read_cpu_swing(const struct state *state, void *bytes) {
    uint32_t space = space_of(POOL_CPU_TENSORS, 0);
    size_t index = ledger_tensor_space_index(&state->ledger, space);
    size_t samples = state->history.samples.count;
    if (!samples || index == state->ledger.tensor_space_count)
        return;
    uint64_t peak = state->history.samples.at[samples - 1].peaks.bytes[index];
    uint64_t live = state->ledger.spaces[space].live_bytes;
    *(uint64_t *)bytes = peak > live ? peak - live : 0;
}

static PyObject *cpu_swing(PyObject *module, PyObject *unused) {
    uint64_t bytes = 0;
    recorder_read(read_cpu_swing, &bytes);
    return PyLong_FromUnsignedLongLong(bytes);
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

typedef ARRAY(struct change) change_array;

static void read_live_sites(const struct state *state, void *context) {
    change_array *live = context;
    for (uint32_t id = 0; id < state->ledger.sites.count; id++) {
        const struct site *site = &state->ledger.sites.at[id];
        if (site->live_bytes && space_holds_tensors(site->key.space) &&
            !ARRAY_PUSH(*live, (struct change){id, site->live_bytes, site->live_blocks}))
            return;
    }
}

static PyObject *live_sites(PyObject *module, PyObject *unused) {
    change_array live = {0};
    recorder_read(read_live_sites, &live);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < live.count; i++)
        if (!append_new(list, Py_BuildValue("IK", live.at[i].site, U64(live.at[i].live_bytes))))
            Py_CLEAR(list);
    ARRAY_RELEASE(live);
    return list;
}

static PyObject *numbered_modules(PyObject *module, PyObject *unused) {
    PyObject *list = PyList_New(0);
    struct module_identity identity;
    for (uint32_t number = 1; list && recorder_module(number, &identity); number++)
        if (!append_new(list, Py_BuildValue("KK", U64((uintptr_t)identity.module),
                                            U64((uintptr_t)identity.type))))
            Py_CLEAR(list);
    return list;
}

static PyObject *malloc_usage(PyObject *module, PyObject *unused) {
    struct malloc_usage usage = host_malloc_usage();
    return usage.known ? Py_BuildValue("KK", U64(usage.in_use), U64(usage.free))
                       : Py_NewRef(Py_None);
}

PyMethodDef query_methods[] = {
    {"progress", progress, METH_NOARGS, NULL},
    {"live_bytes", live_bytes, METH_VARARGS, NULL},
    {"cpu_peak", cpu_peak, METH_NOARGS, NULL},
    {"cpu_swing", cpu_swing, METH_NOARGS, NULL},
    {"find_block", find_block, METH_O, NULL},
    {"files_since", files_since, METH_O, NULL},
    {"numbered_modules", numbered_modules, METH_NOARGS, NULL},
    {"live_sites", live_sites, METH_NOARGS, NULL},
    {"malloc_usage", malloc_usage, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
