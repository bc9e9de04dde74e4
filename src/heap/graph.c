#include "heap/graph.h"

enum {
    LARGE_ATOM = 4096, /* a string or buffer of this size is worth a node of its own */
    GC_HEADER = 16,
    DICT_ENTRY = 48, /* with its share of the index and the spare room */
};

uint32_t graph_find(const struct graph *graph, const void *subject) {
    const struct map_entry *entry = map_find(&graph->by_address, (uintptr_t)subject);
    return entry ? entry->id : NO_ID;
}

static uint32_t add_node(struct graph *graph, struct map *map, uint64_t key, struct node node) {
    struct map_entry *entry = map_insert(map, key);
    if (!graph_check(graph, entry != NULL) || !entry)
        return NO_ID;
    if (entry->id == NO_ID) {
        node.first_link = NO_ID;
        if (!graph_check(graph, ARRAY_PUSH(graph->nodes, node)))
            return NO_ID;
        entry->id = (uint32_t)graph->nodes.count - 1;
    }
    return entry->id;
}

uint32_t graph_add_object(struct graph *graph, PyObject *object, enum node_kind kind) {
    struct node node = {.subject = object, .kind = (uint8_t)kind};
    return add_node(graph, &graph->by_address, (uintptr_t)object, node);
}

uint32_t graph_add_block(struct graph *graph, uint64_t address, uint32_t site, uint64_t size) {
    struct node node = {.kind = NODE_BLOCK, .detail = site, .bytes = size};
    return add_node(graph, &graph->blocks, address, node);
}

void graph_add_link(struct graph *graph, uint32_t from, PyObject *name, uint32_t to) {
    if (graph->out_of_memory)
        return;
    struct link link = {to, graph->nodes.at[from].first_link, name};
    if (graph_check(graph, ARRAY_PUSH(graph->links, link))) {
        graph->nodes.at[from].first_link = (uint32_t)graph->links.count - 1;
        graph->nodes.at[to].linked = true;
    }
}

void graph_add_root(struct graph *graph, void *subject, enum node_kind kind, struct root root) {
    if (graph_find(graph, subject) != NO_ID)
        return;
    root.node = graph_add_object(graph, subject, kind);
    if (root.node != NO_ID && graph_check(graph, ARRAY_PUSH(graph->roots, root)))
        graph->nodes.at[root.node].detail = (uint32_t)graph->roots.count - 1;
}

static bool is_array(const struct graph *graph, PyObject *object) {
    return graph->array_base && PyObject_TypeCheck(object, PyDescr_TYPE(graph->array_base));
}

/* The base class's own getter, so that no subclass gets to run code. A new reference. */
static PyObject *get(PyObject *descriptor, PyObject *object) {
    PyObject *value = Py_TYPE(descriptor)->tp_descr_get(descriptor, object, NULL);
    if (!value)
        PyErr_Clear();
    return value;
}

PyObject *graph_array_base(const struct graph *graph, PyObject *array) {
    PyObject *base = get(graph->array_base, array);
    Py_XDECREF(base); /* the array keeps it alive */
    return base == Py_None ? NULL : base;
}

static uint64_t array_bytes(const struct graph *graph, PyObject *array) {
    PyObject *size = get(graph->array_size, array);
    uint64_t bytes = size ? PyLong_AsUnsignedLongLongMask(size) : 0;
    Py_XDECREF(size);
    return bytes;
}

/* An estimate, as `__sizeof__` could be the user's code. */
static uint64_t shallow_size(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    uint64_t size = (uint64_t)type->tp_basicsize + (PyType_IS_GC(type) ? GC_HEADER : 0);
    if (PyUnicode_Check(object))
        return sizeof(PyASCIIObject) +
               (uint64_t)PyUnicode_GET_LENGTH(object) * PyUnicode_KIND(object);
    if (PyTuple_Check(object) || PyBytes_Check(object) || PyList_Check(object))
        return size + (uint64_t)Py_SIZE(object) * (PyBytes_Check(object) ? 1 : sizeof(void *));
    if (PyDict_Check(object))
        return size + (uint64_t)PyDict_GET_SIZE(object) * DICT_ENTRY;
    if (Py_IS_TYPE(object, &PyByteArray_Type))
        return size + (uint64_t)Py_SIZE(object);
    return size;
}

static enum node_kind kind_of(const struct graph *graph, PyObject *object) {
    if (PyType_Check(object) || PyFunction_Check(object))
        return NODE_CODE;
    return is_array(graph, object) ? NODE_ARRAY : NODE_PLAIN;
}

static uint32_t find_or_add(struct graph *graph, PyObject *object) {
    uint32_t node = graph_find(graph, object);
    return node != NO_ID ? node : graph_add_object(graph, object, kind_of(graph, object));
}

struct expansion {
    struct graph *graph;
    uint32_t node;
};

static void add_edge(struct graph *graph, uint32_t target) {
    /* A root is reached by being a root. Were it not, every function would lead everywhere. */
    if (graph->nodes.at[target].kind < NODE_GLOBALS)
        graph_check(graph, ARRAY_PUSH(graph->edges, target));
}

static int visit_reference(PyObject *object, void *context) {
    const struct expansion *from = context;
    struct graph *graph = from->graph;
    if (!object)
        return 0;
    if (!PyObject_IS_GC(object) && !is_array(graph, object)) {
        uint64_t size = shallow_size(object);
        if (size < LARGE_ATOM) {
            graph->nodes.at[from->node].bytes += size / (uint64_t)Py_MAX(Py_REFCNT(object), 1);
            /* Such an object matters only if the caller listed it, as it does storages. */
            if (Py_TYPE(object)->tp_flags & Py_TPFLAGS_HEAPTYPE &&
                graph_find(graph, object) != NO_ID)
                add_edge(graph, graph_find(graph, object));
            return 0;
        }
    }
    uint32_t target = find_or_add(graph, object);
    if (target == NO_ID)
        return -1;
    graph->nodes.at[target].referrers++;
    add_edge(graph, target);
    return 0;
}

static void visit_local(PyObject *name, PyObject *value, void *context) {
    (void)name;
    visit_reference(value, context);
}

static void expand_object(struct expansion *expansion, PyObject *object) {
    struct graph *graph = expansion->graph;
    struct node *node = &graph->nodes.at[expansion->node];
    node->bytes += shallow_size(object);
    if (node->kind == NODE_ARRAY) {
        PyObject *base = graph_array_base(graph, object);
        node->in_view = array_bytes(graph, object);
        node->bytes += base ? 0 : node->in_view;
        visit_reference(base, expansion);
    }
    if (PyObject_IS_GC(object) && Py_TYPE(object)->tp_traverse)
        Py_TYPE(object)->tp_traverse(object, visit_reference, expansion);
}

static void expand(struct graph *graph, uint32_t id) {
    struct expansion expansion = {graph, id};
    struct node node = graph->nodes.at[id];
    if (node.kind == NODE_FRAME)
        cpython_visit_locals(node.subject, visit_local, &expansion);
    else if (node.kind != NODE_BLOCK && node.kind != NODE_OURS)
        expand_object(&expansion, node.subject);
    for (uint32_t link = node.first_link; link != NO_ID; link = graph->links.at[link].next)
        add_edge(graph, graph->links.at[link].target);
    graph->nodes.at[id].edges_end = (uint32_t)graph->edges.count;
}

static int count_tracked(PyObject *object, void *count) {
    return ++*(size_t *)count > 0;
}

static int visit_tracked(PyObject *object, void *graph) {
    return find_or_add(graph, object) != NO_ID;
}

static void reverse_edges(struct graph *graph) {
    if (!graph_check(graph, ARRAY_RESERVE(graph->reverse_ends, graph->nodes.count) &&
                                ARRAY_RESERVE(graph->reverse_edges, graph->edges.count + 1)))
        return;
    /* Each node's entry is its count, then its start, and once filled, its end. */
    uint32_t *cursors = graph->reverse_ends.at, total = 0;
    for (size_t i = 0; i < graph->edges.count; i++)
        cursors[graph->edges.at[i]]++;
    for (size_t node = 0; node < graph->nodes.count; node++) {
        total += cursors[node];
        cursors[node] = total - cursors[node];
    }
    for (uint32_t node = 0; node < graph->nodes.count; node++)
        for (struct span to = graph_targets(graph, node); to.next < to.end; to.next++)
            graph->reverse_edges.at[cursors[*to.next]++] = node;
}

void graph_complete(struct graph *graph) {
    graph_check(graph, ARRAY_RESERVE(graph->edges, 1));
    size_t tracked = 0;
    cpython_visit_tracked(count_tracked, &tracked);
    graph_check(graph, map_reserve(&graph->by_address, tracked + tracked / 8));
    cpython_visit_tracked(visit_tracked, graph);
    for (uint32_t node = 0; node < graph->nodes.count && !graph->out_of_memory; node++)
        expand(graph, node);
    reverse_edges(graph);
}

void graph_release(struct graph *graph) {
    ARRAY_RELEASE(graph->nodes);
    ARRAY_RELEASE(graph->edges);
    ARRAY_RELEASE(graph->reverse_ends);
    ARRAY_RELEASE(graph->reverse_edges);
    ARRAY_RELEASE(graph->links);
    ARRAY_RELEASE(graph->roots);
    map_release(&graph->by_address);
    map_release(&graph->blocks);
}
