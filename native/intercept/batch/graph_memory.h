/* The device memory that the driver has taken for APEX's graphs. It keeps that for later graphs
 * until the context ends. */
#ifndef APEX_GRAPH_MEMORY_H
#define APEX_GRAPH_MEMORY_H

#include "base.h"

/* In the current context. Must not have the lock. */
CUresult graph_memory_instantiate(CUgraphExec *executable, CUgraph graph);

/* These need it. */
uint64_t graph_memory_of(CUcontext context);
void graph_memory_forget(CUcontext context);

#endif
