#include "heap/graph.h"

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
    if (id_in(*slot) == NO_ID) {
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

void graph_add_root_later(struct graph *graph, PyObject *globals, struct root root) {
    uint32_t *slot = directory_slot(&graph->by_address, globals, true);
    if (graph_check(graph,
                    slot && ARRAY_PUSH(graph->later_roots, (struct later_root){globals, root})) &&
        slot)
        *slot |= CLOSED_NODE;
}

void graph_add_later_roots(struct graph *graph) {
    for (size_t i = 0; i < graph->later_roots.count; i++)
        graph_add_root(graph, graph->later_roots.at[i].globals, NODE_GLOBALS,
                       graph->later_roots.at[i].root);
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

uint64_t graph_array_bytes(const struct graph *graph, PyObject *array) {
    PyObject *size = get(graph->array_size, array);
    uint64_t bytes = size ? PyLong_AsUnsignedLongLongMask(size) : 0;
    Py_XDECREF(size);
    return bytes;
}

void graph_reverse_edges(struct graph *graph) {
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

void graph_release(struct graph *graph) {
    ARRAY_RELEASE(graph->nodes);
    ARRAY_RELEASE(graph->edges);
    ARRAY_RELEASE(graph->reverse_ends);
    ARRAY_RELEASE(graph->reverse_edges);
    ARRAY_RELEASE(graph->links);
    ARRAY_RELEASE(graph->roots);
    ARRAY_RELEASE(graph->later_roots);
    ARRAY_RELEASE(graph->views);
    directory_release(&graph->by_address);
    map_release(&graph->blocks);
}
