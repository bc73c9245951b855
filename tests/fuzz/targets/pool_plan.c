/* Drives the pool's policy under plans of arbitrary bytes, and checks it against a ledger. */
#include <string.h>

#include "input.h"
#include "pool_policy.h"

enum { HIT, ADDED_AHEAD, FULL };
enum { MOST_BLOCKS = 1 << 16, TICKS_PER_SECOND = 100000, DEVICE_BYTES = 50 << 22, SIZES = 6 };

static struct apex_pool pool;
static struct apex_pool_history history, twin;
static struct apex_pool_plan plan;
static uint64_t held[MOST_BLOCKS], held_bytes, blocks_made, now;

static void came(uint64_t address, uint64_t bytes) {
    held[address] = bytes;
    held_bytes += bytes;
}

static void went(uint64_t address, uint64_t bytes) {
    assert(bytes && held[address] == bytes);
    held[address] = 0;
    held_bytes -= bytes;
}

static void release_surplus(void) {
    for (struct apex_pool_block block; apex_pool_surplus(&pool, now, &block);)
        went(block.address, block.bytes);
    assert(held_bytes == pool.held_bytes && held_bytes <= apex_pool_cap(&pool, now));
    assert(apex_pool_cap(&pool, now) <= DEVICE_BYTES / 100 * APEX_POOL_CAP_PERCENT);
}

static void scribble_head(void) {
    uint32_t companies[] = {APEX_SHARING_NONE, 0, APEX_SHARING_OTHERS, any()};
    plan.sharing[0] = companies[below(4)];
    plan.heartbeat = one_in(4) ? any() : now;
    plan.has_keep_rules = any();
    plan.has_ahead_rules = any();
}

/* Random keys would never match, so a rule is put where the next look-up goes. */
static void foresee(int64_t event, bool scribbles) {
    uint32_t keys[APEX_POOL_CONTEXTS];
    apex_pool_describe(&twin, &event, 1, keys);
    if (!scribbles)
        return;
    uint32_t key = keys[below(APEX_POOL_CONTEXTS)];
    if (one_in(2))
        key = apex_pool_ahead_key(key, below(2));
    struct apex_pool_rule *rule =
        &plan.rules[key % (APEX_PLAN_RULES / APEX_PLAN_WAYS) * APEX_PLAN_WAYS + below(4)];
    rule->key = key;
    rule->lifetime = any();
    rule->blocks = any();
    rule->back = any();
    rule->growth = one_in(2) ? (int64_t)any() : (int64_t)below(3) * 512 - 512;
}

static void allocate(uint64_t bytes) {
    foresee((int64_t)bytes, true);
    uint64_t address = apex_pool_take(&pool, bytes, now);
    if (address)
        went(address, bytes), reached[HIT]++;
}

static void allocate_ahead(uint64_t freeing) {
    struct apex_pool_forecast forecast;
    for (int i = 0;
         i < APEX_POOL_AHEAD_PER_WAIT && apex_pool_predict(&pool, freeing, now, &forecast); i++) {
        assert(apex_pool_add_ahead(&pool, &forecast, ++blocks_made, now));
        came(blocks_made, forecast.bytes), reached[ADDED_AHEAD]++;
        assert(held_bytes <= apex_pool_cap(&pool, now));
    }
}

static void free_block(uint64_t bytes, bool scribbles) {
    foresee(-(int64_t)bytes, scribbles);
    if (apex_pool_give(&pool, ++blocks_made, bytes, now))
        came(blocks_made, bytes);
    reached[FULL] += pool.held_blocks == APEX_POOL_BLOCKS;
    release_surplus();
}

static void run_target(void) {
    memset(&history, 0, sizeof history);
    memset(&twin, 0, sizeof twin);
    memset(&plan, 0, sizeof plan);
    blocks_made = 0, now = 1;
    apex_pool_init(&pool, &history, &plan, 0, DEVICE_BYTES, TICKS_PER_SECOND);
    while (input < input_end && blocks_made < MOST_BLOCKS - 2 * APEX_POOL_BLOCKS) {
        uint64_t bytes = 512ULL << below(15);
        bytes |= below(SIZES) * 512;
        now += one_in(256) ? below(3 * TICKS_PER_SECOND) : below(4);
        if (one_in(32))
            scribble_head();
        if (one_in(256))
            for (int i = 0; i <= APEX_POOL_BLOCKS; i++)
                free_block(512, false);
        else if (one_in(2))
            allocate(bytes);
        else
            allocate_ahead(bytes), free_block(bytes, true);
    }
    now += TICKS_PER_SECOND;
    release_surplus();
    assert(!held_bytes);
}
