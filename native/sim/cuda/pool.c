#include "pool.h"

#include <stdint.h>
#include <string.h>

static size_t slot_of(const struct pool *pool, const void *item) {
    return ((uintptr_t)item - (uintptr_t)pool->items) / pool->item_size;
}

static void *item_in(const struct pool *pool, size_t slot) {
    return pool->items + slot * pool->item_size;
}

void *pool_take(struct pool *pool) {
    size_t slot = pool->first_free;
    while (slot < pool->used && pool->live[slot])
        slot++;
    if (slot == pool->capacity)
        return NULL;
    pool->used += slot == pool->used;
    pool->first_free = slot + 1;
    pool->live[slot] = true;
    return memset(item_in(pool, slot), 0, pool->item_size);
}

void pool_release(struct pool *pool, const void *item) {
    size_t slot = slot_of(pool, item);
    pool->live[slot] = false;
    if (slot < pool->first_free)
        pool->first_free = slot;
}

void *pool_find(const struct pool *pool, const void *handle) {
    size_t slot = slot_of(pool, handle);
    bool found = slot < pool->used && pool->live[slot] && item_in(pool, slot) == handle;
    return found ? item_in(pool, slot) : NULL;
}

void *pool_next(const struct pool *pool, const void *item) {
    for (size_t slot = item ? slot_of(pool, item) + 1 : 0; slot < pool->used; slot++)
        if (pool->live[slot])
            return item_in(pool, slot);
    return NULL;
}
