/* What stream-ordered calls share with the other allocations. */
#ifndef APEX_ALLOCATIONS_H
#define APEX_ALLOCATIONS_H

#include "core/call.h"

/* These need the lock. */
void record_allocation(const struct call *call, const word *args, size_t bytes);
void record_free(const struct call *call, word address, size_t bytes);

/* After the driver was asked for memory that the pool never holds. Must not have the lock. */
int finish_unpooled_allocation(const struct call *call, const word *args);
/* Called with the lock, which it releases. `id` is the current context's, or 0 not to tidy up. */
int free_really(struct call *begun, word *args, word id);

#endif
