#include "pool_policy.h"

#include <stdbool.h>
#include <string.h>

/* The plan changes under the reader, so each field is read once. */
#define READ_ONCE(field) __atomic_load_n(&(field), __ATOMIC_RELAXED)
#define GOLDEN 0x9e3779b97f4a7c15ULL
#define SQUARED(x) ((x) * (x))
#define FOURTH(x) SQUARED(SQUARED(x))
#define FOREVER UINT64_MAX

static uint64_t mix(uint64_t value) {
    value *= GOLDEN;
    return value ^ value >> 32;
}

static unsigned spread(uint64_t bytes, unsigned slots) {
    return (unsigned)(mix(mix(bytes)) % slots);
}

static uint64_t elapsed(uint64_t since, uint64_t now) { return now > since ? now - since : 0; }

/* History. An event enters the hash as its kind and the distance to the last event of its size,
 * and not as the size itself: that pattern repeats while a KV cache grows or a batch changes. */

static struct apex_pool_size *size_entry(struct apex_pool_history *history, uint64_t bytes) {
    struct apex_pool_size *set = history->sizes[spread(bytes, APEX_POOL_SIZE_SETS)];
    struct apex_pool_size *oldest = set;
    for (struct apex_pool_size *way = set; way < set + APEX_POOL_SIZE_WAYS; way++) {
        if (way->bytes == bytes)
            return way;
        if (way->last_event < oldest->last_event)
            oldest = way;
    }
    *oldest = (struct apex_pool_size){.bytes = bytes};
    return oldest;
}

static struct apex_pool_size *note(struct apex_pool_history *history, uint64_t bytes,
                                   bool is_free) {
    struct apex_pool_size *size = size_entry(history, bytes);
    uint64_t before = history->hashes[history->events % APEX_POOL_HISTORY];
    uint64_t event = ++history->events;
    uint64_t distance = event - size->last_event;
    if (!size->last_event || distance >= APEX_POOL_HISTORY)
        distance = 0;
    size->last_event = event;
    history->bytes[event % APEX_POOL_HISTORY] = bytes;
    history->hashes[event % APEX_POOL_HISTORY] = before * GOLDEN + mix(2 * distance + is_free + 1);
    return size;
}

static const struct context {
    unsigned events;
    bool has_exact_size; /* of the last event; else its power of two */
    uint64_t power;      /* GOLDEN to the power of `events` */
} contexts[APEX_POOL_CONTEXTS] = {
    {128, false, SQUARED(FOURTH(FOURTH(FOURTH(GOLDEN))))},
    {16, true, FOURTH(FOURTH(GOLDEN))},
    {16, false, FOURTH(FOURTH(GOLDEN))},
    {0, true, 1},
    {2, false, SQUARED(GOLDEN)},
    {0, false, 1},
};

static uint32_t as_key(uint64_t hash) { return (uint32_t)(mix(mix(hash)) >> 32) | 1U << 31; }

static uint32_t context_key(const struct apex_pool_history *history, unsigned index) {
    const struct context *context = &contexts[index];
    uint64_t last = history->events % APEX_POOL_HISTORY;
    uint64_t first = (history->events - context->events) % APEX_POOL_HISTORY;
    uint64_t pattern = history->hashes[last] - history->hashes[first] * context->power;
    uint64_t size = history->bytes[last];
    if (!context->has_exact_size)
        size = (uint64_t)__builtin_clzll(size | 1);
    return as_key(pattern + mix(size * APEX_POOL_CONTEXTS + index));
}

uint32_t apex_pool_ahead_key(uint32_t key, uint32_t nth) {
    return as_key((uint64_t)(nth + 1) << 32 | key);
}

void apex_pool_describe(struct apex_pool_history *history, const int64_t *events, size_t count,
                        uint32_t *keys) {
    for (size_t i = 0; i < count; i++) {
        bool is_free = events[i] < 0;
        note(history, is_free ? -(uint64_t)events[i] : (uint64_t)events[i], is_free);
        for (unsigned context = 0; context < APEX_POOL_CONTEXTS; context++)
            *keys++ = context_key(history, context);
    }
}

/* The plan. */

static bool plan_is_fresh(const struct apex_pool *pool, uint64_t now) {
    uint64_t heartbeat = READ_ONCE(pool->plan->heartbeat);
    /* It may have been written since `now` was read. */
    uint64_t apart = elapsed(heartbeat, now) + elapsed(now, heartbeat);
    return heartbeat && apart < APEX_PLAN_SECONDS * pool->ticks_per_second;
}

static bool find_rule(const struct apex_pool_plan *plan, uint32_t key,
                      struct apex_pool_rule *rule) {
    const struct apex_pool_rule *set =
        &plan->rules[(size_t)(key % (APEX_PLAN_RULES / APEX_PLAN_WAYS)) * APEX_PLAN_WAYS];
    for (const struct apex_pool_rule *way = set; way < set + APEX_PLAN_WAYS; way++) {
        if (READ_ONCE(way->key) == key) {
            *rule = (struct apex_pool_rule){key, READ_ONCE(way->lifetime), READ_ONCE(way->blocks),
                                            READ_ONCE(way->back), READ_ONCE(way->growth)};
            return true;
        }
    }
    return false;
}

/* Returns false where no plan is in force. */
static bool find_keep_rule(const struct apex_pool *pool, bool has_come_back, uint64_t now,
                           struct apex_pool_rule *rule) {
    uint32_t used = READ_ONCE(pool->plan->has_keep_rules);
    if (!used || !plan_is_fresh(pool, now))
        return false;
    for (unsigned context = 0; context < APEX_POOL_CONTEXTS; context++)
        if (used >> context & 1 && find_rule(pool->plan, context_key(pool->history, context), rule))
            return true;
    /* The oracle has seen nothing like it, so this is a new phase. It soon will have. */
    *rule = (struct apex_pool_rule){.lifetime = APEX_POOL_HISTORY,
                                    .blocks = has_come_back ? APEX_POOL_ANY_NUMBER : 0};
    return true;
}

uint64_t apex_pool_cap(const struct apex_pool *pool, uint64_t now) {
    uint32_t sharing = 0;
    if (pool->device < APEX_PLAN_DEVICES && plan_is_fresh(pool, now))
        sharing = READ_ONCE(pool->plan->sharing[pool->device]);
    if (sharing == APEX_SHARING_OTHERS)
        return 0;
    bool is_alone = sharing == APEX_SHARING_NONE;
    return is_alone || pool->cap_alone < pool->cap_unknown ? pool->cap_alone : pool->cap_unknown;
}

/* The cache. A held block is on three circular lists, each with the newest first. */

enum list { BY_AGE, BY_SIZE, BY_LAST_EVENT };
/* Nodes past the blocks are heads. Unused slots are on a list of their own in BY_AGE's links. */
enum { HELD = APEX_POOL_BLOCKS, UNUSED, FIRST_BUCKET };
enum { NONE = APEX_POOL_NODES };
_Static_assert(FIRST_BUCKET + APEX_POOL_BUCKETS <= APEX_POOL_NODES, "every head needs a node");

static void push(struct apex_pool *pool, enum list list, unsigned head, unsigned node) {
    struct apex_pool_link *links = pool->links[list];
    links[node] = (struct apex_pool_link){(uint16_t)head, links[head].next};
    links[links[head].next].previous = (uint16_t)node;
    links[head].next = (uint16_t)node;
}

static void detach(struct apex_pool *pool, enum list list, unsigned node) {
    struct apex_pool_link *links = pool->links[list];
    links[links[node].previous].next = links[node].next;
    links[links[node].next].previous = links[node].previous;
}

static unsigned size_head(uint64_t bytes) {
    return FIRST_BUCKET + spread(bytes, APEX_POOL_BUCKETS);
}

static unsigned event_head(uint64_t event) {
    return event == FOREVER ? HELD : FIRST_BUCKET + (unsigned)(event % APEX_POOL_BUCKETS);
}

static unsigned newest_of_size(const struct apex_pool *pool, uint64_t bytes) {
    const struct apex_pool_link *links = pool->links[BY_SIZE];
    for (unsigned node = links[size_head(bytes)].next; node < HELD; node = links[node].next)
        if (pool->slots[node].block.bytes == bytes)
            return node;
    return NONE;
}

static bool insert(struct apex_pool *pool, struct apex_pool_slot slot) {
    unsigned node = pool->links[BY_AGE][UNUSED].next;
    if (node == UNUSED)
        return false;
    detach(pool, BY_AGE, node);
    pool->slots[node] = slot;
    push(pool, BY_AGE, HELD, node);
    push(pool, BY_SIZE, size_head(slot.block.bytes), node);
    push(pool, BY_LAST_EVENT, event_head(slot.last_event), node);
    pool->held_bytes += slot.block.bytes;
    pool->held_blocks++;
    return true;
}

static struct apex_pool_block extract(struct apex_pool *pool, unsigned node) {
    detach(pool, BY_AGE, node);
    detach(pool, BY_SIZE, node);
    detach(pool, BY_LAST_EVENT, node);
    push(pool, BY_AGE, UNUSED, node);
    pool->held_bytes -= pool->slots[node].block.bytes;
    pool->held_blocks--;
    return pool->slots[node].block;
}

/* Counts no further than `most`. */
static unsigned count_of_size(const struct apex_pool *pool, uint64_t bytes, unsigned most) {
    const struct apex_pool_link *links = pool->links[BY_SIZE];
    unsigned count = 0;
    for (unsigned node = links[size_head(bytes)].next; node < HELD && count < most;
         node = links[node].next)
        count += pool->slots[node].block.bytes == bytes;
    return count;
}

void apex_pool_init(struct apex_pool *pool, struct apex_pool_history *history,
                    const struct apex_pool_plan *plan, uint32_t device, uint64_t device_bytes,
                    uint64_t ticks_per_second) {
    memset(pool, 0, offsetof(struct apex_pool, links));
    pool->cap_alone = device_bytes / 100 * APEX_POOL_CAP_PERCENT;
    pool->cap_unknown = APEX_POOL_CAP_UNKNOWN;
    pool->history = history;
    pool->plan = plan;
    pool->ticks_per_second = ticks_per_second;
    pool->swept_event = history->events;
    pool->device = device;
    for (unsigned list = BY_AGE; list <= BY_LAST_EVENT; list++)
        for (unsigned head = HELD; head < APEX_POOL_NODES; head++)
            pool->links[list][head] = (struct apex_pool_link){(uint16_t)head, (uint16_t)head};
    for (unsigned node = 0; node < APEX_POOL_BLOCKS; node++)
        push(pool, BY_AGE, UNUSED, node);
}

uint64_t apex_pool_take(struct apex_pool *pool, uint64_t bytes, uint64_t now) {
    struct apex_pool_size *size = note(pool->history, bytes, false);
    if (size->freed_at && elapsed(size->freed_at, now) < pool->ticks_per_second)
        size->has_come_back = true;
    unsigned node = newest_of_size(pool, bytes);
    if (node == NONE)
        return 0;
    pool->ahead_hits += pool->slots[node].is_ahead;
    return extract(pool, node).address;
}

int apex_pool_give(struct apex_pool *pool, uint64_t address, uint64_t bytes, uint64_t now) {
    struct apex_pool_size *size = note(pool->history, bytes, true);
    size->freed_at = now | 1;
    if (bytes > apex_pool_cap(pool, now))
        return false;
    struct apex_pool_slot slot = {.block = {address, bytes}, .since = now, .last_event = FOREVER};
    struct apex_pool_rule rule;
    if (!find_keep_rule(pool, size->has_come_back, now, &rule))
        return size->has_come_back && insert(pool, slot);
    if (rule.blocks != APEX_POOL_ANY_NUMBER &&
        count_of_size(pool, bytes, rule.blocks) == rule.blocks)
        return false;
    slot.last_event = pool->history->events + rule.lifetime;
    return insert(pool, slot);
}

static unsigned past_its_lifetime(struct apex_pool *pool) {
    const struct apex_pool_link *links = pool->links[BY_LAST_EVENT];
    uint64_t events = pool->history->events;
    if (events - pool->swept_event > APEX_POOL_BUCKETS)
        pool->swept_event = events - APEX_POOL_BUCKETS;
    for (; pool->swept_event < events; pool->swept_event++)
        for (unsigned node = links[event_head(pool->swept_event)].next; node < HELD;
             node = links[node].next)
            if (pool->slots[node].last_event < events)
                return node;
    return NONE;
}

int apex_pool_evict(struct apex_pool *pool, struct apex_pool_block *block) {
    if (!pool->held_blocks)
        return false;
    *block = extract(pool, pool->links[BY_AGE][HELD].previous);
    return true;
}

int apex_pool_surplus(struct apex_pool *pool, uint64_t now, struct apex_pool_block *block) {
    if (!pool->held_blocks)
        return false;
    unsigned expired = past_its_lifetime(pool);
    if (expired != NONE) {
        *block = extract(pool, expired);
        return true;
    }
    const struct apex_pool_slot *oldest = &pool->slots[pool->links[BY_AGE][HELD].previous];
    bool is_over = pool->held_bytes > apex_pool_cap(pool, now) ||
                   pool->held_blocks == APEX_POOL_BLOCKS ||
                   elapsed(oldest->since, now) >= pool->ticks_per_second;
    return is_over && apex_pool_evict(pool, block);
}

static bool has_room(const struct apex_pool *pool, uint64_t bytes, uint64_t now) {
    uint64_t cap = apex_pool_cap(pool, now);
    return bytes && bytes <= cap && pool->held_bytes <= cap - bytes &&
           pool->held_blocks + 1 < APEX_POOL_BLOCKS;
}

static uint64_t size_ahead(const struct apex_pool_history *history, struct apex_pool_rule rule) {
    uint64_t event = history->events + 1 - rule.back;
    return (rule.back ? history->bytes[event % APEX_POOL_HISTORY] : 0) + (uint64_t)rule.growth;
}

int apex_pool_predict(const struct apex_pool *pool, uint64_t freeing, uint64_t now,
                      struct apex_pool_forecast *forecast) {
    uint32_t used = READ_ONCE(pool->plan->has_ahead_rules);
    if (!used || !plan_is_fresh(pool, now))
        return false;
    for (unsigned context = 0; context < APEX_POOL_CONTEXTS; context++) {
        if (!(used >> context & 1))
            continue;
        uint32_t key = context_key(pool->history, context);
        struct apex_pool_rule rule;
        uint32_t nth = 0;
        for (; nth < APEX_POOL_AHEAD_SIZES &&
               find_rule(pool->plan, apex_pool_ahead_key(key, nth), &rule);
             nth++) {
            *forecast = (struct apex_pool_forecast){size_ahead(pool->history, rule), rule.lifetime};
            unsigned ready = count_of_size(pool, forecast->bytes, rule.blocks);
            if (ready + (forecast->bytes == freeing) < rule.blocks &&
                has_room(pool, forecast->bytes, now))
                return true;
        }
        if (nth)
            break;
    }
    return false;
}

int apex_pool_add_ahead(struct apex_pool *pool, const struct apex_pool_forecast *forecast,
                        uint64_t address, uint64_t now) {
    struct apex_pool_slot slot = {.block = {address, forecast->bytes},
                                  .since = now,
                                  .last_event = pool->history->events + forecast->lifetime,
                                  .is_ahead = true};
    return has_room(pool, forecast->bytes, now) && insert(pool, slot);
}
