/* The shim's life: start, fork and exit. */
#ifndef APEX_PROCESS_H
#define APEX_PROCESS_H

#include "base.h"

bool process_is_running(void);
/* The child of a process that had initialised CUDA: every call goes straight to the driver. */
bool process_is_forked(void);
/* Starts the shim if the driver is initialised. Returns whether it is running. */
bool process_start(void);
/* Puts the drain at exit ahead of every exit handler registered so far. Call it after an inline
 * call that may have set up library state that queued calls will need. */
void process_drain_first_at_exit(void);

/* For a signal handler that will not return to the call that it interrupted, so that nothing waits
 * for what that call holds. */
void process_leave_interrupted_call(void);

#endif
