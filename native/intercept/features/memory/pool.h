/* `pool`: keeps freed blocks for the next allocation of the same size in the same context. */
#pragma once

#include "features/memory/arenas.h"
#include "queue/payoff.h"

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

/* These must not have it. */

/* Whether any of the features that keep blocks in arenas is. */
bool memory_is_wanted(void);
void pool_note_allocation(size_t bytes, uint64_t now);
handler pool_synchronize;
