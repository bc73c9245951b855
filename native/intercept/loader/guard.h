/* Touching a mapped file past its end raises SIGBUS, and anyone who may write the segment can cut
 * it short. The guard takes those faults, and gives every other SIGBUS to whatever the program has
 * chosen for it, then or later. */
#pragma once

#include "base/base.h"

/* `repair` runs in a signal handler. It returns true if the address can now be touched. */
void guard_start(bool (*repair)(const void *address));
/* Unblocks the signal in a thread of APEX's, as a fault in a thread that blocks it is fatal. */
void guard_own_thread(void);
void guard_after_fork(void);
