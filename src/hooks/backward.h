/* Notices backward passes, by wrapping the C function behind the engine's `run_backward`.
 * That adds no Python frame, so tracebacks and Dynamo see no difference. */
#pragma once

#include "stack/cpython.h"

/* Needs the GIL. Takes the method's descriptor; false if it is not of the expected form. */
bool backward_hook_install(PyObject *descriptor);

/* Needs the GIL. The same for the descriptor of a tensor's `grad`. */
bool backward_grad_hook_install(PyObject *descriptor);
