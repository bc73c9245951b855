/* `pool`: keeps freed blocks for the next allocation of the same size in the same context. */
#ifndef APEX_POOL_H
#define APEX_POOL_H

#include "core/call.h"
#include "pool/arenas.h"

/* These need the lock. */

bool pool_is_open(void);
bool pool_may_hold(const struct block *block, word context_id);

enum pool_answer { POOL_NOT_ASKED, POOL_DECLINED, POOL_KEPT };
/* Does all of a free but the release: waits for the GPU, and offers the block to its arena.
 * Unless kept, the block is live again. May let go of the lock meanwhile, and then sets call->end.
 */
enum pool_answer pool_offer(struct block *block, struct call *call);

/* Releases the lock, and then the arena's surplus. That may wait for the whole device, so it is for
 * calls that could have done so themselves. The arena's context is current; it may be NULL. */
void pool_unlock_and_tidy(struct arena *arena, uint64_t now);
/* The same after an allocation, which never waits: it releases only if nothing can be running. */
void pool_unlock_after_miss(struct arena *arena, uint64_t now);

/* These must not have it. */

/* Around the program's own wait for a context (NULL: the current one). The first returns what the
 * second needs, or 0 if that need not be called. */
word pool_before_synchronize(CUcontext context);
void pool_after_synchronize(word context_id);

#endif
