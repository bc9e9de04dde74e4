#define Py_BUILD_CORE_MODULE 1
#include "stack/cpython.h"

#if PY_VERSION_HEX < 0x030A0000 || PY_VERSION_HEX >= 0x030F0000 || defined(Py_GIL_DISABLED)
#error "tensorblame needs CPython 3.10 to 3.14, with the GIL"
#endif

#define SINCE_3(minor) (PY_MINOR_VERSION >= (minor))

#include <frameobject.h>
#if SINCE_3(11)
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_object.h>
#endif
#if SINCE_3(14)
#include <internal/pycore_interpframe.h>
#endif

#if SINCE_3(11)

typedef _PyInterpreterFrame raw_frame;

static raw_frame *innermost_frame(PyThreadState *thread) {
#if SINCE_3(13)
    return thread->current_frame;
#else
    return thread->cframe ? thread->cframe->current_frame : NULL;
#endif
}

static raw_frame *caller_of(raw_frame *frame) {
    return frame->previous;
}

static PyCodeObject *code_of(raw_frame *frame) {
#if SINCE_3(13)
    return _PyFrame_GetCode(frame);
#else
    return frame->f_code;
#endif
}

/* False for the interpreter's shim frames, and for frames still being set up. */
static bool has_started(raw_frame *frame) {
    return !_PyFrame_IsIncomplete(frame);
}

static int offset_of(raw_frame *frame) {
    return _PyInterpreterFrame_LASTI(frame);
}

/* The instructions lie inside their code object. */
static uint64_t mark_of(raw_frame *frame) {
#if SINCE_3(13)
    return (uintptr_t)frame->instr_ptr;
#else
    return (uintptr_t)frame->prev_instr;
#endif
}

static PyObject *local_of(raw_frame *frame, Py_ssize_t index) {
#if SINCE_3(14)
    _PyStackRef local = frame->localsplus[index];
    return PyStackRef_IsNull(local) ? NULL : PyStackRef_AsPyObjectBorrow(local);
#else
    return frame->localsplus[index];
#endif
}

static Py_ssize_t local_count(PyCodeObject *code) {
    return code->co_nlocalsplus;
}

static PyObject *local_name(PyCodeObject *code, Py_ssize_t index) {
    return PyTuple_GET_ITEM(code->co_localsplusnames, index);
}

static Py_ssize_t free_variable_count(PyCodeObject *code) {
    return code->co_nfreevars;
}

static PyObject *namespace_of(raw_frame *frame) {
    return frame->f_locals;
}

static raw_frame *frame_of_generator(PyGenObject *generator) {
    bool done = generator->gi_frame_state >= FRAME_COMPLETED;
    return done ? NULL : (raw_frame *)&generator->gi_iframe;
}

static raw_frame *frame_of_frame_object(PyFrameObject *frame) {
    return frame->f_frame;
}

#else

typedef PyFrameObject raw_frame;

static raw_frame *innermost_frame(PyThreadState *thread) {
    return thread->frame;
}

static raw_frame *caller_of(raw_frame *frame) {
    return frame->f_back;
}

static PyCodeObject *code_of(raw_frame *frame) {
    return frame->f_code;
}

static bool has_started(raw_frame *frame) {
    return frame->f_lasti >= 0;
}

static int offset_of(raw_frame *frame) {
    return frame->f_lasti;
}

/* An address has 45 bits that vary. */
static uint64_t mark_of(raw_frame *frame) {
    return (uintptr_t)frame->f_code >> 3 ^ (uint64_t)frame->f_lasti << 45;
}

static PyObject *local_of(raw_frame *frame, Py_ssize_t index) {
    return frame->f_localsplus[index];
}

static Py_ssize_t free_variable_count(PyCodeObject *code) {
    return PyTuple_GET_SIZE(code->co_freevars);
}

static Py_ssize_t local_count(PyCodeObject *code) {
    return code->co_nlocals + PyTuple_GET_SIZE(code->co_cellvars) + free_variable_count(code);
}

static PyObject *local_name(PyCodeObject *code, Py_ssize_t index) {
    if (index < code->co_nlocals)
        return PyTuple_GET_ITEM(code->co_varnames, index);
    index -= code->co_nlocals;
    Py_ssize_t cells = PyTuple_GET_SIZE(code->co_cellvars);
    return index < cells ? PyTuple_GET_ITEM(code->co_cellvars, index)
                         : PyTuple_GET_ITEM(code->co_freevars, index - cells);
}

static PyObject *namespace_of(raw_frame *frame) {
    return frame->f_locals;
}

static raw_frame *frame_of_generator(PyGenObject *generator) {
    return generator->gi_frame;
}

static raw_frame *frame_of_frame_object(PyFrameObject *frame) {
    return frame;
}

#endif

size_t cpython_walk_thread(PyThreadState *thread, struct position *positions, size_t limit) {
    size_t depth = 0;
    for (raw_frame *frame = innermost_frame(thread); frame && depth < limit;
         frame = caller_of(frame))
        depth += cpython_position(frame, &positions[depth]);
    return depth;
}

void *cpython_innermost_frame(PyThreadState *thread) {
    return thread ? innermost_frame(thread) : NULL;
}

void *cpython_caller(void *frame) {
    return caller_of(frame);
}

uint64_t cpython_mark(void *frame) {
    return mark_of(frame);
}

bool cpython_position(void *frame, struct position *position) {
    if (!has_started(frame))
        return false;
    *position = (struct position){code_of(frame), frame, offset_of(frame)};
    return true;
}

int cpython_line(const struct position *position) {
    int line = PyCode_Addr2Line(position->code, position->offset * (int)sizeof(uint16_t));
    return line < 0 ? position->code->co_firstlineno : line;
}

const PyObject *cpython_first_argument(void *frame) {
    return code_of(frame)->co_argcount ? local_of(frame, 0) : NULL;
}

size_t cpython_utf8(PyObject *text, char *buffer, size_t size) {
    static const uint8_t first_byte[] = {0x00, 0xC0, 0xE0, 0xF0};
    size_t length = 0;
    for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text); i++) {
        Py_UCS4 point = PyUnicode_READ_CHAR(text, i);
        unsigned more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        if (length + more + 1 >= size)
            break;
        buffer[length++] = (char)(first_byte[more] | point >> 6 * more);
        while (more-- > 0)
            buffer[length++] = (char)(0x80 | (point >> 6 * more & 0x3F));
    }
    buffer[length] = '\0';
    return length;
}

void cpython_visit_locals(void *frame, named_visitor visit, void *context) {
    PyCodeObject *code = code_of(frame);
    for (Py_ssize_t i = 0; i < local_count(code); i++)
        if (local_of(frame, i))
            visit(local_name(code, i), local_of(frame, i), context);
    /* The variables of a class body or of exec, or the copy that locals() leaves behind. */
    PyObject *variables = namespace_of(frame);
    if (variables && variables != cpython_globals(frame))
        visit(NULL, variables, context);
}

PyObject *cpython_globals(void *frame) {
    return ((raw_frame *)frame)->f_globals;
}

void *cpython_frame_of(PyObject *object) {
    if (PyFrame_Check(object))
        return frame_of_frame_object((PyFrameObject *)object);
    if (PyGen_CheckExact(object) || PyCoro_CheckExact(object) || PyAsyncGen_CheckExact(object))
        return frame_of_generator((PyGenObject *)object);
    return NULL;
}

PyObject *cpython_free_variable(PyCodeObject *code, Py_ssize_t index) {
    Py_ssize_t count = free_variable_count(code);
    return index < count ? local_name(code, local_count(code) - count + index) : NULL;
}

#if SINCE_3(11)
static PyObject *visit_managed(PyObject *object, named_visitor visit, void *context) {
#if SINCE_3(13)
    PyObject *dict = (PyObject *)_PyObject_GetManagedDict(object);
    bool inlined = Py_TYPE(object)->tp_flags & Py_TPFLAGS_INLINE_VALUES &&
                   _PyObject_InlineValues(object)->valid;
    PyDictValues *values = inlined ? _PyObject_InlineValues(object) : NULL;
#elif SINCE_3(12)
    PyDictOrValues either = *_PyObject_DictOrValuesPointer(object);
    bool inlined = _PyDictOrValues_IsValues(either);
    PyObject *dict = inlined ? NULL : _PyDictOrValues_GetDict(either);
    PyDictValues *values = inlined ? _PyDictOrValues_GetValues(either) : NULL;
#else
    PyObject *dict = *_PyObject_ManagedDictPointer(object);
    PyDictValues *values = *_PyObject_ValuesPointer(object);
#endif
    if (values) {
        PyDictKeysObject *keys = ((PyHeapTypeObject *)Py_TYPE(object))->ht_cached_keys;
        Py_ssize_t count = keys->dk_nentries;
#if SINCE_3(13)
        count = count < values->capacity ? count : values->capacity;
#endif
        for (Py_ssize_t i = 0; i < count; i++)
            if (values->values[i])
                visit(DK_UNICODE_ENTRIES(keys)[i].me_key, values->values[i], context);
    }
    return dict;
}
#endif

PyObject *cpython_visit_attributes(PyObject *object, named_visitor visit, void *context) {
#if SINCE_3(11)
    if (Py_TYPE(object)->tp_flags & Py_TPFLAGS_MANAGED_DICT)
        return visit_managed(object, visit, context);
#else
    (void)visit, (void)context;
#endif
    PyObject **dict = _PyObject_GetDictPtr(object);
    return dict ? *dict : NULL;
}

/* The collector's lists. An object that is in one has these two words before it. */
struct gc_link {
    uintptr_t next, previous; /* their low bits are flags */
};

struct gc_generation_head {
    struct gc_link list;
    int threshold, count;
};

struct gc_lists {
    struct gc_generation_head generations[3];
#if !SINCE_3(14)
    const void *youngest;
#endif
    struct gc_generation_head frozen;
};

static struct gc_link *next_in_list(const struct gc_link *link) {
    return (struct gc_link *)(link->next & ~(uintptr_t)3);
}

/* A new object goes to the end of the young list, so its successor is that list's head. This way
 * in does not depend on the interpreter state's layout, which moves within a minor release. */
static struct gc_lists *find_gc_lists(void) {
    PyObject *newest = PyList_New(0);
    if (!newest) {
        PyErr_Clear();
        return NULL;
    }
    struct gc_lists *lists = (struct gc_lists *)next_in_list((struct gc_link *)newest - 1);
    Py_DECREF(newest);
    return lists;
}

int *cpython_young_count(void) {
    struct gc_lists *lists = find_gc_lists();
    return lists ? &lists->generations[0].count : NULL;
}

/* PyUnstable_GC_VisitObjects would write to each object, which unshares its page with forked
 * workers, and in some releases it leaves out the frozen ones. */
bool cpython_visit_tracked(bool (*visit)(PyObject *object, void *context), void *context) {
    struct gc_lists *lists = find_gc_lists();
    for (size_t i = 0; lists && i <= Py_ARRAY_LENGTH(lists->generations); i++) {
        const struct gc_link *head = i < Py_ARRAY_LENGTH(lists->generations)
                                         ? &lists->generations[i].list
                                         : &lists->frozen.list;
        for (struct gc_link *link = next_in_list(head); link != head; link = next_in_list(link))
            if (Py_REFCNT((PyObject *)(link + 1)) > 0 && !visit((PyObject *)(link + 1), context))
                return false;
    }
    return lists != NULL;
}
