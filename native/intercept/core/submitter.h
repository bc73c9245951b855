/* The thread that empties the queue. */
#ifndef APEX_SUBMITTER_H
#define APEX_SUBMITTER_H

#include "base.h"

/* How long it polls an empty queue before it sleeps. */
enum { SUBMITTER_SPIN_MICROSECONDS = 500 };

/* Starts it if need be. Must not have the lock. */
bool submitter_is_running(void);
/* Whether, since the last call, it has been kept from running for much of the time. */
bool submitter_was_crowded(void);

#endif
