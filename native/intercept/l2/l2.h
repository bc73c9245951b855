/* `l2`: keeps a small buffer that most launches use in the L2 cache, while that measures faster. */
#ifndef APEX_L2_H
#define APEX_L2_H

#include "loader/entry.h"

/* Whether calls of this class must pass l2_observe(). */
bool l2_observes(enum function_class kind);
/* Before the call is queued or made. Must not have the lock. */
void l2_observe(const struct entry *entry, const word *args);

#endif
