#include "heap/graph.h"

enum {
    LARGE_ATOM = 4096, /* a string or buffer of this size is worth a node of its own */
    GC_HEADER = 16,
    DICT_ENTRY = 48, /* with its share of the index and the spare room */
};

/* A slot of the directory holds 1 more than the node's id, and this bit if no edge may lead to it.
 * A root is reached by being a root. Were it not, every function would lead everywhere. */
#define CLOSED_NODE (UINT32_C(1) << 31)

static uint32_t id_in(uint32_t slot) {
    return (slot & ~CLOSED_NODE) - 1;
}

uint32_t graph_find(const struct graph *graph, const void *subject) {
    /* Only its cache changes. */
    const uint32_t *slot = directory_slot((struct directory *)&graph->by_address, subject, false);
    return slot ? id_in(*slot) : NO_ID;
}

static uint32_t add_node(struct graph *graph, struct node node) {
    node.first_link = NO_ID;
    bool added = graph->nodes.count < CLOSED_NODE - 1 && ARRAY_PUSH(graph->nodes, node);
    return graph_check(graph, added) ? (uint32_t)graph->nodes.count - 1 : NO_ID;
}

uint32_t graph_add_object(struct graph *graph, PyObject *object, enum node_kind kind) {
    uint32_t *slot = directory_slot(&graph->by_address, object, true);
    if (!graph_check(graph, slot != NULL) || !slot)
        return NO_ID;
    if (*slot == 0) {
        uint32_t id = add_node(graph, (struct node){.subject = object, .kind = (uint8_t)kind});
        *slot = (id + 1) | (kind >= NODE_GLOBALS && id != NO_ID ? CLOSED_NODE : 0);
    }
    return id_in(*slot);
}

uint32_t graph_add_block(struct graph *graph, uint64_t address, uint32_t site, uint64_t size) {
    struct map_entry *entry = map_insert(&graph->blocks, address);
    if (!graph_check(graph, entry != NULL) || !entry)
        return NO_ID;
    if (entry->id == NO_ID)
        entry->id =
            add_node(graph, (struct node){.kind = NODE_BLOCK, .detail = site, .bytes = size});
    return entry->id;
}

void graph_set_view(struct graph *graph, uint32_t node, uint64_t bytes) {
    enum node_kind kind = graph->nodes.at[node].kind;
    if ((kind == NODE_TENSOR || kind == NODE_ARRAY) &&
        graph_check(graph, ARRAY_PUSH(graph->views, bytes)))
        graph->nodes.at[node].detail = (uint32_t)graph->views.count;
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

static enum node_kind kind_of(const struct graph *graph, PyObject *object) {
    if (PyType_Check(object) || PyFunction_Check(object))
        return NODE_CODE;
    /* The test of size spares most objects the walk through their bases. */
    const PyTypeObject *array = graph->array_base ? PyDescr_TYPE(graph->array_base) : NULL;
    bool is_array = array && Py_TYPE(object)->tp_basicsize >= array->tp_basicsize &&
                    PyObject_TypeCheck(object, (PyTypeObject *)array);
    return is_array ? NODE_ARRAY : NODE_PLAIN;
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

/* References wait here while their objects are fetched from memory. Those of a node end with an
 * entry that has no object. */
enum { WAITING = 32 };

struct expansion {
    struct graph *graph;
    PyObject *waiting[WAITING];
    size_t added, resolved;
    uint32_t source; /* of the next one to be resolved */
};

static void add_edge(struct graph *graph, uint32_t target) {
    graph_check(graph, ARRAY_PUSH(graph->edges, target));
}

static void end_node(struct graph *graph, uint32_t id) {
    for (uint32_t link = graph->nodes.at[id].first_link; link != NO_ID;
         link = graph->links.at[link].next)
        if (graph->nodes.at[graph->links.at[link].target].kind < NODE_GLOBALS)
            add_edge(graph, graph->links.at[link].target);
    graph->nodes.at[id].edges_end = (uint32_t)graph->edges.count;
}

static bool is_container(PyObject *object) {
    const PyTypeObject *type = Py_TYPE(object);
    return type->tp_flags & Py_TPFLAGS_HAVE_GC && (!type->tp_is_gc || type->tp_is_gc(object));
}

static void resolve_one(struct expansion *expansion) {
    struct graph *graph = expansion->graph;
    PyObject *object = expansion->waiting[expansion->resolved++ % WAITING];
    if (!object) {
        end_node(graph, expansion->source++);
        return;
    }
    bool is_text = PyUnicode_CheckExact(object); /* the commonest case by far */
    if (is_text || (!is_container(object) && kind_of(graph, object) != NODE_ARRAY)) {
        uint64_t size = shallow_size(object);
        if (size < LARGE_ATOM) {
            uint32_t sharers = (uint32_t)Py_MIN(Py_MAX(Py_REFCNT(object), 1), LARGE_ATOM);
            graph->nodes.at[expansion->source].bytes += (uint32_t)size / sharers;
            /* Such an object matters only if the caller listed it, as it does storages. */
            if (!(Py_TYPE(object)->tp_flags & Py_TPFLAGS_HEAPTYPE) ||
                graph_find(graph, object) == NO_ID)
                return;
        }
    }
    const uint32_t *slot = directory_slot(&graph->by_address, object, false);
    uint32_t entry = slot ? *slot : 0;
    if (entry == 0)
        entry = graph_add_object(graph, object, kind_of(graph, object)) + 1;
    if (entry && !(entry & CLOSED_NODE))
        add_edge(graph, entry - 1);
}

static void add_waiting(struct expansion *expansion, PyObject *object) {
    if (expansion->added - expansion->resolved == WAITING)
        resolve_one(expansion);
    __builtin_prefetch(object);
    expansion->waiting[expansion->added++ % WAITING] = object;
}

static int visit_reference(PyObject *object, void *expansion) {
    if (object)
        add_waiting(expansion, object);
    return 0;
}

static void visit_local(PyObject *name, PyObject *value, void *context) {
    (void)name;
    visit_reference(value, context);
}

static void expand_object(struct expansion *expansion, uint32_t id) {
    struct graph *graph = expansion->graph;
    struct node *node = &graph->nodes.at[id];
    PyObject *object = node->subject;
    node->bytes += shallow_size(object);
    if (node->kind == NODE_ARRAY) {
        PyObject *base = graph_array_base(graph, object);
        uint64_t bytes = array_bytes(graph, object);
        node->bytes += base ? 0 : bytes;
        graph_set_view(graph, id, bytes);
        visit_reference(base, expansion);
    }
    if (is_container(object) && Py_TYPE(object)->tp_traverse)
        Py_TYPE(object)->tp_traverse(object, visit_reference, expansion);
}

static void expand_all(struct graph *graph) {
    enum { LOOK_AHEAD = 8 };
    struct expansion expansion = {.graph = graph};
    for (uint32_t id = 0; id < graph->nodes.count && !graph->out_of_memory; id++) {
        if (id + LOOK_AHEAD < graph->nodes.count)
            __builtin_prefetch(graph->nodes.at[id + LOOK_AHEAD].subject);
        enum node_kind kind = graph->nodes.at[id].kind;
        if (kind == NODE_FRAME)
            cpython_visit_locals(graph->nodes.at[id].subject, visit_local, &expansion);
        else if (kind != NODE_BLOCK && kind != NODE_OURS)
            expand_object(&expansion, id);
        add_waiting(&expansion, NULL);
        while (id + 1 == graph->nodes.count && expansion.resolved < expansion.added)
            resolve_one(&expansion);
    }
}

static int visit_tracked(PyObject *object, void *graph) {
    return graph_add_object(graph, object, kind_of(graph, object)) != NO_ID;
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
    cpython_visit_tracked(visit_tracked, graph);
    expand_all(graph);
    reverse_edges(graph);
}

void graph_release(struct graph *graph) {
    ARRAY_RELEASE(graph->nodes);
    ARRAY_RELEASE(graph->edges);
    ARRAY_RELEASE(graph->reverse_ends);
    ARRAY_RELEASE(graph->reverse_edges);
    ARRAY_RELEASE(graph->links);
    ARRAY_RELEASE(graph->roots);
    ARRAY_RELEASE(graph->views);
    directory_release(&graph->by_address);
    map_release(&graph->blocks);
}
