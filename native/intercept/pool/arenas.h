/* An arena is one context's share of the pool: the blocks it holds, and those it has yet to free.
 */
#ifndef APEX_ARENAS_H
#define APEX_ARENAS_H

#include "core/map.h"
#include "pool/blocks.h"
#include "pool_policy.h"

enum { MAX_ARENAS = 64 };

/* An arena's memory is never freed, but it may pass to another context while the lock is not held.
 */
struct arena {
    word id; /* of its context; 0 once that is gone */
    CUcontext context;
    CUdevice device;
    CUevent event; /* for asking whether the context is idle; made at first need */
    struct block *doomed;
    uint64_t device_bytes;
    uint64_t footprint; /* what releasing its held and doomed blocks would free */
    uint64_t allowance; /* what may be allocated before free memory is measured again */
    uint64_t measured_until;
    struct map pitches;
    struct apex_pool cache;
};

/* These need the lock. */

struct arena *arena_find(word context_id);
/* NULL past the last one. */
struct arena *arena_number(size_t index);
/* Adds a block that the driver has just made. */
struct block *arena_adopt(struct block block);
/* A held block of that size, now live again, or NULL. */
struct block *arena_take(struct arena *arena, size_t bytes, uint64_t now);
/* Offers a block that nothing uses any more. False, leaving it as it was, if it is not wanted. */
bool arena_give(struct block *block, uint64_t now);
/* Adds the block allocated for a wish. False if it could not even be recorded. */
bool arena_stock(struct arena *arena, const struct apex_pool_wish *wish, CUdeviceptr address);
void arena_doom(struct block *block);
void arena_doom_surplus(struct arena *arena, uint64_t now);
void arenas_doom_everything(void);
bool arena_needs_measuring(const struct arena *arena, uint64_t now);
/* What the driver would have free without the pool, beyond what it says. */
uint64_t arenas_footprint_on(CUdevice device);
void arenas_context_gone(CUcontext context);

/* A capture or a teardown does not begin between these two, so APEX may use a context.
 * False, and needing no end, if one is under way. */
bool arenas_use_begins(void);
void arenas_use_ends(void);
bool arenas_are_usable(void);

/* These must not have it. */

/* For the current context. NULL if that cannot be done. */
struct arena *arena_create(word context_id);
/* The arena's context must be current for these three. */
void arena_measure_room(struct arena *arena);
/* May wait for the whole device. Returns the first error. */
int arena_release_doomed(struct arena *arena);
/* An event that completes when the work that the context has now is done, or an error. */
int arena_mark_work(struct arena *arena, CUevent *event);

/* Waits for the uses that have begun. */
void arenas_await_users(void);
/* Also keeps new ones from beginning, until arenas_resume(). */
void arenas_pause(void);
void arenas_resume(void);
/* The same for good, at exit. */
void arenas_close(void);

#endif
