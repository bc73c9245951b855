/* What becomes of the queue when the process exits. */
#pragma once

#include "base/base.h"

void exit_drain(void);
/* Puts that ahead of every exit handler registered so far. Call it after an inline call that may
 * have set up library state that queued calls will need. */
void exit_drain_first(void);
/* For a signal handler that will not return to the call that it interrupted, so that nothing waits
 * for what that call holds. */
void exit_leave_interrupted_call(void);
