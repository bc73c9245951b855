/* Handles are slots in static arrays: a stale one is safe to look at, and the lowest free slot
 * is handed out next, so handles come back after a destroy as they do in the real driver. */
#ifndef SIM_POOL_H
#define SIM_POOL_H

#include <stdbool.h>
#include <stddef.h>

struct pool {
    char *items;
    bool *live;
    size_t item_size;
    size_t capacity;
    size_t used;       /* no slot from here on was ever taken */
    size_t first_free; /* no slot before this one is free */
};

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and declarators
#define POOL(type, capacity)                                                                       \
    {(char *)(type[capacity]){}, (bool[capacity]){}, sizeof(type), capacity, 0, 0}
#define FOR_EACH(type, item, pool)                                                                 \
    for (type *item = pool_next(pool, NULL); item; item = pool_next(pool, item))
// NOLINTEND(bugprone-macro-parentheses)

/* Returns a zeroed item, or NULL when the pool is full. */
void *pool_take(struct pool *pool);
void pool_release(struct pool *pool, const void *item);
/* Returns the live item that a handle stands for, or NULL. */
void *pool_find(const struct pool *pool, const void *handle);
void *pool_next(const struct pool *pool, const void *item);

#endif
