/* The program's own graphs. Each executable stays as the program made it, and gets every update.
 * Once a plan has come, a twin with fewer edges is launched in its place, until the next update. */
#ifndef APEX_TWINS_H
#define APEX_TWINS_H

#include "loader/entry.h"

handler twin_instantiate, twin_launch, twin_update, twin_change_node, twin_destroy;
/* After a context has ended, or with NULL the device's primary one. */
void twins_forget(CUcontext context, CUdevice device);

#endif
