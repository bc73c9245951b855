/* The device memory that the driver has taken for APEX's graphs. It keeps that for later graphs
 * until the context ends. */
#pragma once

#include "base/base.h"

/* In the current context. Must not have the lock. */
CUresult graph_memory_instantiate(CUgraphExec *executable, CUgraph graph);

/* These need it. */
uint64_t graph_memory_of(CUcontext context, CUdevice device);
void graph_memory_forget(CUcontext context);
