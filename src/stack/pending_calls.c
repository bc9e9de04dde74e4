#define Py_BUILD_CORE_MODULE 1
#include "stack/pending_calls.h"

#include <internal/pycore_ceval.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>

/* Since 3.12, any thread takes calls from this queue. Before that, only the main thread does. */
#define IN_QUEUE(field) offsetof(PyInterpreterState, ceval.pending.field)

static int do_nothing(void *unused) {
    return 0;
}

static bool add_call(PyInterpreterState *interpreter, void *argument) {
#if PY_MINOR_VERSION >= 12
    return _PyEval_AddPendingCall(interpreter, do_nothing, argument, 0) == 0;
#else
    return _PyEval_AddPendingCall(interpreter, do_nothing, argument) == 0;
#endif
}

static int int_at(const void *start, size_t offset) {
    return *(const int *)((const char *)start + offset);
}

bool pending_calls_locate(struct pending_calls *places) {
    PyInterpreterState *interpreter = PyInterpreterState_Main();
    const struct _pending_calls *queue = &interpreter->ceval.pending;
    *places = (struct pending_calls){
        .interpreter_at = (uintptr_t)&_PyRuntime.interpreters.main,
        .function = (uintptr_t)(PyRun_SimpleString),
        .first = IN_QUEUE(first),
        .calls = IN_QUEUE(calls),
        .call_size = sizeof *queue->calls,
        .capacity = sizeof queue->calls / sizeof *queue->calls,
#if PY_MINOR_VERSION >= 13
        .lock = IN_QUEUE(mutex),
        .has_calls = IN_QUEUE(npending),
        .last = IN_QUEUE(next),
        .breaker_owner_at = (uintptr_t)&_PyRuntime.main_tstate,
        .breaker = offsetof(PyThreadState, eval_breaker),
        .breaker_bit = _PY_CALLS_TO_DO_BIT,
#else
        .lock = IN_QUEUE(lock),
        .lock_is_pointer = true,
        .has_calls = IN_QUEUE(calls_to_do),
        .last = IN_QUEUE(last),
        .breaker_owner_at = (uintptr_t)&_PyRuntime.interpreters.main,
        .breaker = offsetof(PyInterpreterState, ceval.eval_breaker),
        .breaker_bit = 1,
#endif
    };
    size_t index = (size_t)int_at(interpreter, places->last);
    if (_PyRuntime.interpreters.main != interpreter || index >= places->capacity ||
        !add_call(interpreter, places) || queue->calls[index].func != do_nothing ||
        queue->calls[index].arg != places || int_at(interpreter, places->has_calls) != 1 ||
        (size_t)int_at(interpreter, places->last) != (index + 1) % places->capacity)
        return false;
#if PY_MINOR_VERSION >= 13
    if (_PyRuntime.main_tstate != PyThreadState_Get())
        return false;
#else
    places->unlocked = *(const unsigned char *)queue->lock;
#endif
    const void *owner = *(void **)places->breaker_owner_at;
    return int_at(owner, places->breaker) & places->breaker_bit;
}
