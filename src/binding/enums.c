/* The enums that the Python side has too, for tests/contracts/test_enums.py to compare. */
#include "binding/binding.h"

#include "cupti/cupti.h"
#include "format/decoder.h"
#include "heap/labels.h"
#include "pause/pause.h"
#include "stack/origin.h"

/* A member that is missing below does not compile. */
#pragma GCC diagnostic error "-Wswitch"

enum { LARGEST_VALUE = 255 };

// NOLINTBEGIN(bugprone-macro-parentheses): `type` is a tag
#define NAMES_OF(type, members)                                                                    \
    static const char *type##_name(int value) {                                                    \
        switch ((enum type)value) { members }                                                      \
        return NULL;                                                                               \
    }
// NOLINTEND(bugprone-macro-parentheses)
#define SHARED(member)                                                                             \
    case member:                                                                                   \
        return #member;
#define C_ONLY(member)                                                                             \
    case member:                                                                                   \
        break;

// clang-format off
NAMES_OF(pool, SHARED(POOL_CPU_TENSORS) SHARED(POOL_CUDA_TENSORS) SHARED(POOL_DRIVER)
         SHARED(POOL_DRIVER_HANDLES) SHARED(POOL_PINNED) SHARED(POOL_KERNELS) SHARED(POOL_SEGMENTS)
         C_ONLY(POOL_COUNT))
NAMES_OF(step_kind, SHARED(STEP_LOOP) SHARED(STEP_OPTIMIZER) SHARED(STEP_MARK)
         C_ONLY(STEP_KIND_COUNT))
NAMES_OF(origin, SHARED(ORIGIN_USER) SHARED(ORIGIN_LIBRARY) SHARED(ORIGIN_INTERNAL))
NAMES_OF(outcome, SHARED(DECODED_WHOLE) SHARED(DECODED_CUT_OFF) SHARED(DECODED_DAMAGED)
         case DECODED_PAST_LIMIT: C_ONLY(DECODED_NO_MEMORY))
NAMES_OF(label_kind, SHARED(LABEL_HIDDEN) SHARED(LABEL_ATTRIBUTE) SHARED(LABEL_INDEX)
         SHARED(LABEL_KEY) SHARED(LABEL_KEY_ITSELF) SHARED(LABEL_NAMESPACE) SHARED(LABEL_CELL)
         SHARED(LABEL_GLOBALS) SHARED(LABEL_FRAME) SHARED(LABEL_NATIVE) SHARED(LABEL_CYCLE))
NAMES_OF(event_kind, SHARED(EVENT_CLOCK) SHARED(EVENT_LEVEL) SHARED(EVENT_LAUNCH)
         SHARED(EVENT_KERNEL) SHARED(EVENT_STEP) SHARED(EVENT_BACKWARD))
NAMES_OF(trace_status, SHARED(TRACE_ENDED) SHARED(TRACE_GAVE_UP) SHARED(TRACE_PROGRAM_FAILED))
NAMES_OF(pause_reason, SHARED(PAUSE_STEP) SHARED(PAUSE_NEW_MODEL) SHARED(PAUSE_REFUSAL)
         SHARED(PAUSE_IN_AUTOCAST))
NAMES_OF(scope, SHARED(SCOPE_USERS_ROOTS) SHARED(SCOPE_ALL_ROOTS) SHARED(SCOPE_WHOLE))
NAMES_OF(cupti_records, SHARED(RECORDS_NONE) SHARED(RECORDS_IN_WINDOW) SHARED(RECORDS_ALL))
// clang-format on

static PyObject *enum_members(PyObject *module, PyObject *unused) {
    static const char *(*const namers[])(int) = {
        pool_name,       step_kind_name,    origin_name,       outcome_name, label_kind_name,
        event_kind_name, trace_status_name, pause_reason_name, scope_name,   cupti_records_name};
    PyObject *members = PyList_New(0);
    for (size_t i = 0; i < Py_ARRAY_LENGTH(namers); i++)
        for (int value = 0; members && value <= LARGEST_VALUE; value++) {
            const char *name = namers[i](value);
            if (name && !append_new(members, Py_BuildValue("si", name, value)))
                Py_CLEAR(members);
        }
    return members;
}

PyMethodDef enum_methods[] = {
    {"enum_members", enum_members, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
