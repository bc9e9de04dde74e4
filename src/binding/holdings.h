/* The groups of a heap walk as Python lists. The rules of heap/graph.h apply. */
#pragma once

#include "binding/binding.h"
#include "heap/retained.h"

/* A new reference to what walk_heap returns, or NULL with an exception set. */
PyObject *holdings_as_tuple(struct groups *groups, const struct starts *starts);
