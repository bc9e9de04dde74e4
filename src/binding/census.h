/* Finds the objects of a few types, for Python to describe. The rules of heap/graph.h apply. */
#pragma once

#include "binding/binding.h"

/* A converter for "O&". It prepares an empty graph from the fields of record.scan.budget.Reach and
 * NumPy's getters, which it borrows. */
int describe_walk(PyObject *description, void *graph);
