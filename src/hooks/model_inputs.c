#include "hooks/model_inputs.h"

#include "hooks/c10_abi.h"
#include "hooks/got.h"
#include "hooks/tensor_layout.h"
#include "recorder/recorder.h"
#include "recorder/threads.h"

/* Of all containers together, as an argument may be a whole data set. */
enum { MOST_ITEMS = 64 };

static c10_is_enabled grad_is_enabled;

struct reading {
    struct call call;
    struct call_input next;
    size_t items;
};

static void add_if_tensor(struct reading *reading, PyObject *value) {
    struct shape *shape = &reading->next.shape;
    if (!tensor_read_shape(value, shape))
        return;
    uint64_t elements = 1;
    for (size_t i = 0; i < shape->rank; i++)
        elements *= shape->sizes[i];
    reading->call.elements += elements;
    reading->call.inputs[reading->call.count++] = reading->next;
}

static bool has_room(struct reading *reading) {
    return reading->call.count < MOST_INPUTS && reading->items++ < MOST_ITEMS;
}

static void read_items(struct reading *reading, PyObject *container);

static void read_item(struct reading *reading, int index, PyObject *name, PyObject *value) {
    struct input_key *key = &reading->next.path[reading->next.depth++];
    key->index = index;
    key->text[0] = '\0';
    if (name && PyUnicode_Check(name) && PyUnicode_IS_ASCII(name) &&
        PyUnicode_GET_LENGTH(name) < LONGEST_KEY)
        cpython_utf8(name, key->text, sizeof key->text);
    add_if_tensor(reading, value);
    if (reading->next.depth < DEEPEST_INPUT)
        read_items(reading, value);
    reading->next.depth--;
}

static void read_items(struct reading *reading, PyObject *container) {
    if (PyTuple_Check(container) || PyList_Check(container)) {
        for (int i = 0; i < PySequence_Fast_GET_SIZE(container) && has_room(reading); i++)
            read_item(reading, i, NULL, PySequence_Fast_GET_ITEM(container, i));
    } else if (PyDict_Check(container)) {
        PyObject *name, *value;
        for (Py_ssize_t at = 0; PyDict_Next(container, &at, &name, &value) && has_room(reading);)
            read_item(reading, -1, name, value);
    }
}

/* The frame's variables are the module, `*args` and `**kwargs`. */
static void read_variable(PyObject *name, PyObject *value, void *reading) {
    if (name && (PyTuple_CheckExact(value) || PyDict_CheckExact(value)))
        read_items(reading, value);
}

static void read_attribute(PyObject *name, PyObject *value, void *is_training) {
    if (PyBool_Check(value) && PyUnicode_Check(name) &&
        PyUnicode_CompareWithASCIIString(name, "training") == 0)
        *(int *)is_training = value == Py_True;
}

/* A module sets it first of all. */
static int training_flag(PyObject *model) {
    int flag = -1;
    PyObject *name, *value, *dict = cpython_visit_attributes(model, read_attribute, &flag);
    for (Py_ssize_t at = 0; flag < 0 && dict && PyDict_Next(dict, &at, &name, &value);)
        read_attribute(name, value, &flag);
    return flag;
}

/* The call may have returned since its first event. */
static bool is_running(PyThreadState *python, const struct model_call *call) {
    void *frame = cpython_innermost_frame(python);
    while (frame && frame != call->frame)
        frame = cpython_caller(frame);
    struct position position;
    return frame && cpython_position(frame, &position) && position.code == call->code &&
           cpython_first_argument(frame) == call->model;
}

static __attribute__((noinline)) void read_inputs(void) {
    threads_reader_of_inputs = NULL;
    struct thread *thread = threads_this();
    if (!thread || !is_running(PyThreadState_Get(), &thread->model_call))
        return;
    struct reading reading;
    reading.call.count = reading.call.elements = reading.next.depth = reading.items = 0;
    reading.call.has_grad = model_inputs_have_grad();
    reading.call.is_training = training_flag((PyObject *)thread->model_call.model);
    cpython_visit_locals(thread->model_call.frame, read_variable, &reading);
    recorder_model_called(&reading.call);
}

void model_inputs_install(void) {
    grad_is_enabled = (c10_is_enabled)got_find_symbol("libc10.so", C10_GRAD_IS_ENABLED);
}

bool model_inputs_have_grad(void) {
    return !grad_is_enabled || grad_is_enabled();
}

void model_inputs_read_if_due(const PyThreadState *python) {
    if (atomic_load_explicit(&threads_reader_of_inputs, memory_order_relaxed) == python)
        read_inputs();
}
