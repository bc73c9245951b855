/* A queued operation has failed after its caller was told that it succeeded. */
#pragma once

#include "queue/queue.h"

/* What every later call on that context returns, or 0. */
extern int failure_error;

void failure_raise(const struct operation *operation, int result);
/* Queued work will never run, so no later call may report its results. */
void failure_at_exit(void);
bool failure_discards(const struct operation *operation);
/* The error that this call must return instead of running, or 0. Must not have the lock. */
int failure_for(const struct entry *entry, const word *args);
void failure_context_gone(CUcontext context);
