/* An arena is one context's share of the pool: the blocks it holds, and those it has yet to free.
 */
#pragma once

#include "base/map.h"
#include "pool_policy.h"
#include "state/blocks.h"

enum { MAX_ARENAS = 64 };

/* An arena's memory is never freed, but it may pass to another context while the lock is not held.
 */
struct arena {
    struct block_cache blocks;
    word id; /* of its context; 0 once that is gone */
    CUcontext context;
    CUdevice device;
    CUevent event; /* for asking whether the context is idle; made at first need */
    uint64_t device_bytes;
    uint64_t allowance; /* what may be allocated before free memory is measured again */
    uint64_t measured_until;
    struct map pitches;
    struct apex_pool cache;
};

static inline struct arena *arena_of(const struct block *block) {
    return (struct arena *)block->cache;
}

void arenas_read_settings(void);

/* These need the lock. */

struct arena *arena_find(word context_id);
/* Makes the current context's if need be, letting go of the lock meanwhile. May give NULL. */
struct arena *arena_for(word context_id);
/* NULL past the last one. */
struct arena *arena_number(size_t index);
/* A held block of that size, now live again, or NULL. */
struct block *arena_take(struct arena *arena, size_t bytes, uint64_t now);
/* Offers a block that nothing uses any more. False, leaving it as it was, if it is not wanted. */
bool arena_give(struct block *block, uint64_t now);
/* Adds the block allocated for a forecast. False if it could not even be recorded. */
bool arena_add_ahead(struct arena *arena, const struct apex_pool_forecast *forecast,
                     CUdeviceptr address);
void arena_mark_for_release(struct block *block);
void arena_mark_surplus(struct arena *arena, uint64_t now);
void arenas_mark_everything(void);
bool arena_needs_measuring(const struct arena *arena, uint64_t now);
/* What the driver would have free without the pool, beyond what it says. */
uint64_t arenas_footprint_on(CUcontext context, CUdevice device);
void arenas_context_gone(CUcontext context);

/* These must not have it. */

/* The arena's context must be current for these three. */
void arena_measure_room(struct arena *arena);
/* May wait for the whole device. Returns the first error. */
int arena_release_marked(struct arena *arena);
/* An event that completes when the work that the context has now is done, or an error. */
int arena_record_event(struct arena *arena, CUevent *event);
/* After a context has ended. */
void arenas_release_orphans(void);
