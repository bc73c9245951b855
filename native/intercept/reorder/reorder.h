/* `reorder`: runs a stream's independent kernels side by side. This is what the rest of the shim
 * sees of it. */
#ifndef APEX_REORDER_H
#define APEX_REORDER_H

#include "loader/entry.h"

/* What handles a function in place of its class, or NULL. With the feature off nothing does, so
 * no call pays for it. */
handler *reorder_hook(const struct function *function);
bool reorder_is_on(void);
/* From PyTorch's allocator. The size is negative for a free. */
void reorder_note_tensor(word address, int64_t bytes);

/* Whether to queue although the GPU sets the pace, as only queued launches can be reordered. */
bool reorder_wants_queue(uint64_t now);
/* A batch ran side by side, or will once the scheduler answers. */
void reorder_note_hope(void);
/* Shows why it is not acting, unless it has acted. Must not have the lock. */
void reorder_report(enum apex_reason reason);

#endif
