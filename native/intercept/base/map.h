/* A hash table from non-zero words to words, and the hash that makes keys of longer things. */
#pragma once

#include "base/base.h"

struct map {
    struct map_slot {
        word key, value;
    } *slots;
    size_t mask, count;
};

static inline word hash_add(word hash, word value) {
    __uint128_t product = (__uint128_t)(hash ^ value ^ 0x8f1d5c3a96e4b271) * 0xd6e8feb86659fd93;
    /* The rotated hash keeps earlier words alive should the product ever be zero. */
    return ((word)product ^ (word)(product >> 64)) + (hash << 23 | hash >> 41);
}

word hash_bytes(word hash, const void *bytes, size_t size);

static inline size_t map_home(const struct map *map, word key) {
    return (size_t)((key * 0x9e3779b97f4a7c15) >> 32) & map->mask;
}

/* The key's slot, or the empty one where it would go. */
static inline struct map_slot *map_slot_for(const struct map *map, word key) {
    size_t index = map_home(map, key);
    while (map->slots[index].key != key && map->slots[index].key)
        index = (index + 1) & map->mask;
    return &map->slots[index];
}

/* 0 for a key that is absent. */
static inline word map_get(const struct map *map, word key) {
    return likely(map->slots) ? map_slot_for(map, key)->value : 0;
}

static inline void *map_object(const struct map *map, const void *key) {
    return as_pointer(map_get(map, (word)key));
}

/* False if memory ran out. */
bool map_put(struct map *map, word key, word value);
/* Returns the value that it had. */
word map_remove(struct map *map, word key);
void map_clear(struct map *map);
void map_remove_if(struct map *map, bool (*should_remove)(word value, void *data), void *data);

/* For maps that own their values, which come from malloc. Returns a zeroed value, or NULL. */
void *map_create_object(struct map *map, word key, size_t size);
void map_free_objects(struct map *map);
