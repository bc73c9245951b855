/* The program's own graphs. Each executable stays as the program made it, and gets every update.
 * Once a plan has come, a copy with fewer edges is launched in its place, until the next update. */
#pragma once

#include "base/hooks.h"

handler user_graph_instantiate, user_graph_launch, user_graph_update, user_graph_change_node,
    user_graph_destroy;
/* After a context has ended, or with NULL the device's primary one. */
void user_graphs_forget(CUcontext context, CUdevice device);
