/* Reads the shapes that a model was called with, from the frame of its call. */
#pragma once

#include "stack/cpython.h"

void model_inputs_install(void);

/* The calling thread's grad mode, or true if that cannot be read. It needs no GIL. */
bool model_inputs_have_grad(void);

/* Needs the GIL, and runs no Python code. Does nothing unless the thread has just begun a call. */
void model_inputs_read_if_due(const PyThreadState *python);
