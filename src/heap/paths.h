/* The cheapest path to each node, where cheap means easy for a person to recognise. */
#pragma once

#include "heap/graph.h"

/* How a node with no parent is held. */
enum anchor {
    ANCHOR_NONE,
    ANCHOR_ROOT,
    ANCHOR_NATIVE, /* by code that is not Python, or by a value still being computed */
    ANCHOR_CYCLE,  /* by nothing but a cycle that it is part of */
};

struct place {
    uint32_t parent;
    uint32_t cost;
    uint32_t search : 31; /* the rest is valid if this equals paths.search */
    uint32_t settled : 1;
};

struct start {
    uint32_t node, cost;
    enum anchor anchor;
};

struct queued {
    uint32_t node, next;
};

struct paths {
    struct graph *graph; /* borrowed */
    ARRAY(struct place) places;
    id_array order; /* the nodes reached, parents before children */
    ARRAY(struct queued) queue;
    uint32_t search;
};

/* Everything that keeps memory alive, in three tiers: roots, native holders, and the rest. */
struct starts {
    ARRAY(struct start) all;
    size_t tier_ends[3];
    ARRAY(uint8_t) anchors; /* by node */
};

typedef bool (*edge_filter)(uint32_t from, uint32_t to, const void *context);

/* Reaches every node that is not the scan's own, and lists the starts that this took. In a graph
 * of only part of the heap, the roots are the only starts. */
void paths_find_all(struct paths *paths, struct graph *graph, struct starts *starts);

/* Searches again from the same starts, along only the edges that pass the filter. The filter is
 * asked about each start too, with NO_ID for `from`. */
void paths_find_some(struct paths *paths, struct graph *graph, const struct starts *starts,
                     edge_filter filter, const void *context);

static inline bool paths_reach(const struct paths *paths, uint32_t node) {
    return paths->places.at[node].search == paths->search;
}

static inline uint32_t paths_parent(const struct paths *paths, uint32_t node) {
    return paths_reach(paths, node) ? paths->places.at[node].parent : NO_ID;
}

void paths_release(struct paths *paths);
void starts_release(struct starts *starts);
