/* APEX's own copy of a program's graph, whose edges it may change. */
#pragma once

#include "features/reorder/work.h"

struct graph_copy {
    CUgraph graph;
    size_t node_count, edge_count;
    CUgraphNode *nodes; /* each after those that it depends on */
    CUgraphNode *from, *to;
    CUgraphEdgeData *edge_data;
    struct work work;
};

/* NULL for a graph that has to stay as it is. */
struct graph_copy *graph_copy_of(CUgraph graph);
void graph_copy_free(struct graph_copy *copy);
/* Fills `work` in. */
void graph_copy_describe(struct graph_copy *copy);
/* With the plan's edges, which have been checked. NULL on any failure. */
CUgraphExec graph_copy_instantiate(struct graph_copy *copy, const struct plan *plan,
                                   unsigned long long flags);
