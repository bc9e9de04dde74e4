/* Where paths begin, and how willingly each beginning is shown. */
#pragma once

#include "heap/graph.h"

/* Adds the running frames of all other threads, and the globals of every module.
 * Call it before anything else is added. */
void roots_add(struct graph *graph);

/* Adds a list of frame objects, innermost first, as if they still ran. */
void roots_add_unwound(struct graph *graph, PyObject *frame_objects);

/* Does nothing if the graph has the dict already. The name is for one with no `__name__`. */
void roots_add_globals(struct graph *graph, PyObject *globals, PyObject *fallback_name);
