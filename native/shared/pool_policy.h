/* Which freed blocks a pool holds, and which it allocates ahead. It makes no driver call and takes
 * no lock: the shim drives it with real calls, and the oracle's replay with recorded ones.
 * cffi parses this file too, so it holds plain declarations only. Times are in ticks. */
#ifndef APEX_POOL_POLICY_H
#define APEX_POOL_POLICY_H

#include <stddef.h>

#include "pool_plan.h"

#define APEX_POOL_BLOCKS 2048
#define APEX_POOL_BUCKETS 1024
#define APEX_POOL_NODES 3074 /* the blocks, and a head for each list */
#define APEX_POOL_HISTORY 256
#define APEX_POOL_SIZE_SETS 256
#define APEX_POOL_SIZE_WAYS 4
#define APEX_POOL_CONTEXTS 6
#define APEX_POOL_AHEAD_SIZES 4
#define APEX_POOL_AHEAD_PER_WAIT 16
#define APEX_POOL_ANY_NUMBER 255
#define APEX_POOL_CAP_PERCENT 2
#define APEX_POOL_CAP_UNKNOWN 67108864

struct apex_pool_size {
    uint64_t bytes;
    uint64_t last_event;
    uint64_t freed_at;
    uint64_t has_come_back;
};

/* A process's latest allocations and frees, which are its events. All zeros is a valid start. */
struct apex_pool_history {
    uint64_t events;
    uint64_t bytes[APEX_POOL_HISTORY];
    uint64_t hashes[APEX_POOL_HISTORY]; /* of the pattern of all events up to each */
    struct apex_pool_size sizes[APEX_POOL_SIZE_SETS][APEX_POOL_SIZE_WAYS];
};

struct apex_pool_block {
    uint64_t address;
    uint64_t bytes;
};

struct apex_pool_forecast {
    uint64_t bytes;
    uint64_t lifetime;
};

struct apex_pool_slot {
    struct apex_pool_block block;
    uint64_t since;
    uint64_t last_event; /* the last that it is held for */
    uint32_t is_ahead;
};

struct apex_pool_link {
    uint16_t previous;
    uint16_t next;
};

/* One context's cache. */
struct apex_pool {
    /* The caller may change these at any time; 0 holds nothing. */
    uint64_t cap_alone;   /* no other process is on the device */
    uint64_t cap_unknown; /* nobody knows; the smaller of the two applies */
    /* The caller may read these. */
    uint64_t held_bytes;
    uint64_t held_blocks;
    uint64_t ahead_hits;

    struct apex_pool_history *history;
    const struct apex_pool_plan *plan;
    uint64_t ticks_per_second;
    uint64_t swept_event;
    uint32_t device;
    struct apex_pool_link links[3][APEX_POOL_NODES];
    struct apex_pool_slot slots[APEX_POOL_BLOCKS];
};

/* All pools of a process share one history and one plan. Neither may be NULL. Calling it again
 * forgets the blocks, as after a context's teardown. */
void apex_pool_init(struct apex_pool *pool, struct apex_pool_history *history,
                    const struct apex_pool_plan *plan, uint32_t device, uint64_t device_bytes,
                    uint64_t ticks_per_second);
/* The cap in force. */
uint64_t apex_pool_cap(const struct apex_pool *pool, uint64_t now);

/* The program allocates. Returns a held block of exactly that size, or 0. */
uint64_t apex_pool_take(struct apex_pool *pool, uint64_t bytes, uint64_t now);
/* The program has freed a block, and nothing on the GPU uses it any more. Returns 0 if the caller
 * must release it. Either way, the caller then releases the surplus. */
int apex_pool_give(struct apex_pool *pool, uint64_t address, uint64_t bytes, uint64_t now);
/* Hands over one block that is past the cap, its lifetime or an idle second. Returns 0 at last. */
int apex_pool_surplus(struct apex_pool *pool, uint64_t now, struct apex_pool_block *block);
/* Hands over the oldest block, whatever the rules say. Returns 0 when the pool is empty. */
int apex_pool_evict(struct apex_pool *pool, struct apex_pool_block *block);

/* The program is about to wait for the GPU, to free `freeing` bytes or (0) to synchronize.
 * Returns 1 if a block is worth allocating meanwhile. It fits under the cap. */
int apex_pool_predict(const struct apex_pool *pool, uint64_t freeing, uint64_t now,
                      struct apex_pool_forecast *forecast);
/* Adds the block allocated for a forecast. Returns 0 if the caller must release it. */
int apex_pool_add_ahead(struct apex_pool *pool, const struct apex_pool_forecast *forecast,
                        uint64_t address, uint64_t now);

/* For the oracle: adds events to a history (a free is a negative size), and writes the
 * APEX_POOL_CONTEXTS keys that hold after each, the most specific first. */
void apex_pool_describe(struct apex_pool_history *history, const int64_t *events, size_t count,
                        uint32_t *keys);
/* The key of the `nth` size to allocate ahead in a context. */
uint32_t apex_pool_ahead_key(uint32_t key, uint32_t nth);

#endif
