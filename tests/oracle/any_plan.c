/* Drives the policy under plans of arbitrary bytes, and checks it against a ledger of its own. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "pool_policy.h"

enum { CALLS = 300000, TICKS_PER_SECOND = 100000, DEVICE_BYTES = 50 << 22, SIZES = 40 };

static struct apex_pool pool;
static struct apex_pool_history history, twin;
static struct apex_pool_plan plan;
static uint64_t held[CALLS * (APEX_POOL_AHEAD_PER_WAIT + 1)], held_bytes, blocks_made, now = 1;

static uint64_t any(void) { return (uint64_t)random() << 33 ^ (uint64_t)random() << 2 ^ random(); }

static void came(uint64_t address, uint64_t bytes) {
    held[address] = bytes;
    held_bytes += bytes;
}

static void went(uint64_t address, uint64_t bytes) {
    assert(bytes && held[address] == bytes);
    held[address] = 0;
    held_bytes -= bytes;
}

/* Random keys would never match, so the rules are put where the next look-up goes. */
static void scribble(int64_t event) {
    uint32_t keys[APEX_POOL_CONTEXTS];
    apex_pool_describe(&twin, &event, 1, keys);
    uint32_t key = keys[any() % APEX_POOL_CONTEXTS];
    if (any() % 2)
        key = apex_pool_ahead_key(key, any() % 2);
    int64_t growth = any() % 2 ? (int64_t)any() : (int64_t)(any() % 3) * 512 - 512;
    plan.rules[key % (APEX_PLAN_RULES / APEX_PLAN_WAYS) * APEX_PLAN_WAYS + any() % APEX_PLAN_WAYS] =
        (struct apex_pool_rule){key, any() >> any() % 64, any(), any(), growth};
    if (any() % 5000)
        return;
    uint32_t companies[] = {APEX_COMPANY_NONE, APEX_COMPANY_OTHERS, any()};
    plan.company[0] = companies[any() % 3];
    plan.heartbeat = any() % 4 ? now : any();
    plan.has_keep_rules = any();
    plan.has_ahead_rules = any();
}

int main(void) {
    unsigned hits = 0, stocked = 0;
    apex_pool_init(&pool, &history, &plan, 0, DEVICE_BYTES, TICKS_PER_SECOND);
    for (unsigned call = 0; call < CALLS; call++, now += any() % 4) {
        /* Long runs of small frees fill every slot. */
        int is_flood = call % 50000 < 5000;
        uint64_t bytes = is_flood ? 512 : 512ULL << any() % 15 | any() % SIZES * 512, address;
        if (!is_flood && any() % 2) {
            scribble((int64_t)bytes);
            if ((address = apex_pool_take(&pool, bytes, now)))
                went(address, bytes), hits++;
            continue;
        }
        struct apex_pool_wish wish;
        for (int i = 0; i < APEX_POOL_AHEAD_PER_WAIT && apex_pool_wish(&pool, bytes, now, &wish);
             i++) {
            assert(apex_pool_stock(&pool, &wish, ++blocks_made, now));
            came(blocks_made, wish.bytes), stocked++;
            assert(held_bytes <= apex_pool_cap(&pool, now));
        }
        scribble(-(int64_t)bytes);
        if (apex_pool_give(&pool, ++blocks_made, bytes, now))
            came(blocks_made, bytes);
        for (struct apex_pool_block block; apex_pool_surplus(&pool, now, &block);)
            went(block.address, block.bytes);
        assert(held_bytes == pool.held_bytes && held_bytes <= apex_pool_cap(&pool, now));
        assert(apex_pool_cap(&pool, now) <= DEVICE_BYTES / 50);
    }
    for (struct apex_pool_block block; apex_pool_surplus(&pool, now + TICKS_PER_SECOND, &block);)
        went(block.address, block.bytes);
    assert(!held_bytes);
    printf("%u %u\n", hits, stocked);
}
