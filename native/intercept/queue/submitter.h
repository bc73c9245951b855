/* The thread that empties the queue. */
#pragma once

#include "base/base.h"

/* How long it polls an empty queue before it sleeps. */
enum { SUBMITTER_SPIN_MICROSECONDS = 500 };

/* Starts it if need be. Must not have the lock. */
bool submitter_start(void);
/* Whether, since the last call, it has been kept from running for much of the time. */
bool submitter_take_crowding(void);
