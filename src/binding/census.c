#include "binding/census.h"

#include "heap/expansion.h"
#include "heap/items.h"
#include "heap/roots.h"

enum { VERDICTS = 512, LARGE_CONTAINER = 1024 };

struct finder {
    PyObject *types;
    /* Most objects are of a few types, so each type's bases are seldom gone through. */
    struct verdict {
        const PyTypeObject *type;
        Py_ssize_t match; /* an index into `types`, or -1 */
    } verdicts[VERDICTS];
    ARRAY(PyObject *) matches; /* borrowed, as a new reference would write to each */
    size_t size, largest_size, most_matches;
    bool out_of_memory;
};

int describe_walk(PyObject *description, void *destination) {
    struct graph *graph = destination;
    int scope = 0;
    Py_ssize_t most_nodes = 0, most_items = 0;
    if (!PyTuple_Check(description))
        return PyErr_BadArgument();
    int parsed = PyArg_ParseTuple(description, "inn|O!O!", &scope, &most_nodes, &most_items,
                                  &PyGetSetDescr_Type, &graph->array_size, &PyGetSetDescr_Type,
                                  &graph->array_base);
    graph->reach = (struct reach){(enum scope)scope, (size_t)most_nodes, (size_t)most_items};
    return parsed;
}

static Py_ssize_t match_of(struct finder *finder, PyObject *object) {
    struct verdict *verdict = &finder->verdicts[(uintptr_t)Py_TYPE(object) / 16 % VERDICTS];
    if (verdict->type != Py_TYPE(object)) {
        *verdict = (struct verdict){Py_TYPE(object), -1};
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(finder->types); i++) {
            PyObject *type = PyTuple_GET_ITEM(finder->types, i);
            if (PyType_Check(type) && PyObject_TypeCheck(object, (PyTypeObject *)type))
                verdict->match = i;
        }
    }
    return verdict->match;
}

static void consider(struct finder *finder, PyObject *object) {
    if (match_of(finder, object) >= 0)
        finder->out_of_memory |= !ARRAY_PUSH(finder->matches, object);
}

/* A new tuple with a list for each type. It releases the finder. */
static PyObject *sorted_matches(struct finder *finder) {
    Py_ssize_t count = PyTuple_GET_SIZE(finder->types);
    int collecting = PyGC_Disable();
    PyObject *lists = finder->out_of_memory ? PyErr_NoMemory() : PyTuple_New(count);
    for (Py_ssize_t i = 0; lists && i < count; i++) {
        PyTuple_SET_ITEM(lists, i, PyList_New(0));
        if (!PyTuple_GET_ITEM(lists, i))
            Py_CLEAR(lists);
    }
    for (size_t i = 0; lists && i < finder->matches.count; i++) {
        PyObject *object = finder->matches.at[i];
        if (PyList_Append(PyTuple_GetItem(lists, match_of(finder, object)), object) != 0)
            Py_CLEAR(lists);
    }
    if (collecting)
        PyGC_Enable();
    ARRAY_RELEASE(finder->matches);
    return lists;
}

/* The items of a large container may be objects that gc does not list, such as arrays. */
static bool count_tracked(PyObject *object, void *context) {
    struct finder *finder = context;
    size_t items = items_count(object);
    finder->size += 1 + (items > LARGE_CONTAINER ? items / 2 : 0);
    consider(finder, object);
    return finder->size <= finder->largest_size && finder->matches.count <= finder->most_matches;
}

static PyObject *list_instances(PyObject *module, PyObject *args) {
    struct finder finder = {0};
    Py_ssize_t largest_size, most_matches;
    if (!PyArg_ParseTuple(args, "O!nn", &PyTuple_Type, &finder.types, &largest_size, &most_matches))
        return NULL;
    finder.largest_size = (size_t)largest_size;
    finder.most_matches = (size_t)most_matches;
    if (!cpython_visit_tracked(count_tracked, &finder)) {
        ARRAY_RELEASE(finder.matches);
        Py_RETURN_NONE;
    }
    return Py_BuildValue("Nn", sorted_matches(&finder), (Py_ssize_t)finder.size);
}

static PyObject *reach_instances(PyObject *module, PyObject *args) {
    struct finder finder = {0};
    struct graph graph = {0};
    if (!PyArg_ParseTuple(args, "O!O&", &PyTuple_Type, &finder.types, describe_walk, &graph))
        return NULL;
    roots_add(&graph);
    graph_expand(&graph);
    finder.out_of_memory = graph.out_of_memory;
    for (size_t i = 0; i < graph.nodes.count; i++)
        if (graph.nodes.at[i].kind == NODE_PLAIN)
            consider(&finder, graph.nodes.at[i].subject);
    graph_release(&graph);
    return sorted_matches(&finder);
}

PyMethodDef census_methods[] = {
    {"list_instances", list_instances, METH_VARARGS, NULL},
    {"reach_instances", reach_instances, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
