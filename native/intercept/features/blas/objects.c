#include "features/blas/objects.h"

#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "base/map.h"
#include "queue/queue.h"

enum { MAX_CALLS_REMEMBERED = 1 << 16, SPARE_OBJECTS = 32, WIDEST_ALIGNMENT = 256 };

static struct map objects CALLERS_WRITE, calls;
static uint64_t generation;
/* Frameworks make and destroy several descriptors for each matrix call. */
static struct blas_object *spares[SPARE_OBJECTS] OWN_LINE;
static size_t spare_count CALLERS_WRITE;

char blas_subject_of(const struct entry *entry) {
    return entry->function->signature[entry->function->arity + 1];
}

word blas_pointer_class(word pointer) {
    return pointer ? 1 + (word)__builtin_ctzll(pointer | WIDEST_ALIGNMENT) : 0;
}

struct blas_object *blas_find(word address) { return as_pointer(map_get(&objects, address)); }

uint64_t blas_untrack(word address) {
    struct blas_object *object = as_pointer(map_remove(&objects, address));
    if (!object)
        return 0;
    uint64_t position = object->last_use;
    if (spare_count < SPARE_OBJECTS)
        spares[spare_count++] = object;
    else
        free(object);
    return position;
}

struct blas_object *blas_track(word address, char kind, word identity) {
    blas_untrack(address);
    struct blas_object *object = spare_count ? spares[--spare_count] : malloc(sizeof *object);
    if (!object || !map_put(&objects, address, (word)object)) {
        free(object);
        return NULL;
    }
    object->identity = object->contents = hash_add(identity, (word)kind);
    object->last_use = 0;
    object->kind = kind;
    object->setting_count = 0;
    return object;
}

static size_t index_of(const struct blas_object *object, uint8_t id) {
    size_t index = 0;
    while (index < object->setting_count && object->setting_ids[index] != id)
        index++;
    return index;
}

static word setting_hash(uint8_t id, word value) { return hash_add(hash_add(0, id), value); }

bool blas_store(struct blas_object *object, uint8_t id, word value) {
    size_t index = index_of(object, id);
    if (index == MAX_SETTINGS)
        return false;
    if (index < object->setting_count)
        object->contents ^= setting_hash(id, object->setting_values[index]);
    else
        object->setting_ids[object->setting_count++] = id;
    object->setting_values[index] = value;
    object->contents ^= setting_hash(id, value);
    return true;
}

word blas_setting(const struct blas_object *object, uint8_t id, word otherwise) {
    size_t index = index_of(object, id);
    return index < object->setting_count ? object->setting_values[index] : otherwise;
}

void blas_store_address(struct blas_object *object, uint8_t id, word address) {
    size_t index = index_of(object, id);
    if (index < object->setting_count)
        object->setting_addresses[index] = address;
}

word blas_address(const struct blas_object *object, uint8_t id) {
    return blas_setting(object, id, 0) ? object->setting_addresses[index_of(object, id)] : 0;
}

void *blas_recall(word key) { return as_pointer(map_get(&calls, key)); }

void *blas_remember(word key, size_t size) {
    if (calls.count == MAX_CALLS_REMEMBERED)
        blas_forget_calls();
    return map_create_object(&calls, key, size);
}

uint64_t blas_generation(void) { return generation; }

void blas_forget_calls(void) {
    map_free_objects(&calls);
    generation++;
}

void blas_wait_for(word address) {
    lock();
    const struct blas_object *object = blas_find(address);
    uint64_t position = object ? object->last_use : 0;
    unlock();
    queue_wait(position);
}
