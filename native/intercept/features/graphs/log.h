/* The log of operations, from which the agent proves that a graph does what eager did. */
#pragma once

#include "base/thread.h"
#include "features/graphs/agent.h"
#include "features/graphs/signatures.h"
#include "queue/launches.h"

extern const void *logging_thread; /* its `self` */

static inline bool is_logging(void) { return PEEK(logging_thread) == &self; }

/* Needs the lock. The launch has succeeded. */
void log_launch(const struct entry *entry, const struct launch *launch,
                const struct signature *signature);
/* Must not have it. `what` is NULL for OTHER. */
void log_call(const struct entry *entry, CUstream stream, enum apex_logged_kind kind,
              const uint64_t *what);
