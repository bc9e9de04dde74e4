/* Fills a graph by following references, as far as its `reach` allows. */
#pragma once

#include "heap/graph.h"

/* Adds the objects and edges that the described nodes and the roots lead to. */
void graph_expand(struct graph *graph);

/* How many items of a container each one that was followed stands for. 1 for any other node. */
float graph_sample_weight(const struct graph *graph, uint32_t node);
