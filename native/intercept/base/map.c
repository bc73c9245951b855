#include "base/map.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 64 };

word hash_bytes(word hash, const void *bytes, size_t size) {
    const unsigned char *at = bytes;
    word value = 0;
    for (; size >= sizeof value; size -= sizeof value, at += sizeof value) {
        memcpy(&value, at, sizeof value);
        hash = hash_add(hash, value);
    }
    for (value = size; size; size--)
        value = value << 8 | *at++;
    return hash_add(hash, value);
}

static bool grow(struct map *map) {
    size_t capacity = map->slots ? 2 * (map->mask + 1) : FIRST_CAPACITY;
    struct map grown = {calloc(capacity, sizeof *grown.slots), capacity - 1, map->count};
    if (!grown.slots)
        return false;
    for (size_t i = 0; map->slots && i <= map->mask; i++)
        if (map->slots[i].key)
            *map_slot_for(&grown, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = grown;
    return true;
}

bool map_put(struct map *map, word key, word value) {
    if (!key || ((!map->slots || 2 * map->count > map->mask) && !grow(map)))
        return false;
    struct map_slot *slot = map_slot_for(map, key);
    map->count += !slot->key;
    *slot = (struct map_slot){key, value};
    return true;
}

word map_remove(struct map *map, word key) {
    struct map_slot *slot = map->slots ? map_slot_for(map, key) : NULL;
    if (!slot || !slot->key)
        return 0;
    word value = slot->value;
    /* Moves back each later key whose search would have passed through the hole. */
    size_t hole = (size_t)(slot - map->slots);
    for (size_t i = (hole + 1) & map->mask; map->slots[i].key; i = (i + 1) & map->mask) {
        if (((i - map_home(map, map->slots[i].key)) & map->mask) >= ((i - hole) & map->mask)) {
            map->slots[hole] = map->slots[i];
            hole = i;
        }
    }
    map->slots[hole] = (struct map_slot){0};
    map->count--;
    return value;
}

void map_clear(struct map *map) {
    free(map->slots);
    *map = (struct map){0};
}

void *map_create_object(struct map *map, word key, size_t size) {
    free(as_pointer(map_remove(map, key)));
    void *object = calloc(1, size);
    if (object && map_put(map, key, (word)object))
        return object;
    free(object);
    return NULL;
}

void map_free_objects(struct map *map) {
    for (size_t i = 0; map->slots && i <= map->mask; i++)
        free(as_pointer(map->slots[i].value));
    map_clear(map);
}

void map_remove_if(struct map *map, bool (*should_remove)(word value, void *data), void *data) {
    /* A removal can move a later key into this slot, so the slot is looked at again. */
    for (size_t i = 0; map->slots && i <= map->mask; i++)
        while (map->slots[i].key && should_remove(map->slots[i].value, data))
            map_remove(map, map->slots[i].key);
}
