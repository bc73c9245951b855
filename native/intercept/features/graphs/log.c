#include "features/graphs/log.h"

#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "base/map.h"
#include "features/graphs/graphs.h"

enum { FIRST_BYTES = 64 << 10, MAX_BYTES = 64 << 20 };

const void *logging_thread;

/* Needs the lock. */
static struct {
    char *bytes;
    size_t size, capacity;
    bool has_overflowed;
} buffer;

void apex_graphs_log(int on) {
    const void *before = __atomic_exchange_n(&logging_thread, on ? &self : NULL, __ATOMIC_RELAXED);
    if ((before != NULL) != (on != 0))
        graphs_keep_inline(on);
}

size_t apex_graphs_take_log(const void **data) {
    static const struct apex_logged overflow = {sizeof overflow, APEX_LOGGED_OTHER,
                                                .name = "more operations than APEX can log"};
    lock();
    *data = buffer.has_overflowed ? (const void *)&overflow : buffer.bytes;
    size_t size = buffer.has_overflowed ? sizeof overflow : buffer.size;
    buffer.size = 0;
    buffer.has_overflowed = false;
    unlock();
    return size;
}

static bool make_room(size_t bytes) {
    size_t needed = buffer.size + bytes, capacity = larger(2 * needed, FIRST_BYTES);
    if (needed <= buffer.capacity)
        return true;
    char *grown = needed <= MAX_BYTES ? realloc(buffer.bytes, smaller(capacity, MAX_BYTES)) : NULL;
    if (grown) {
        buffer.bytes = grown;
        buffer.capacity = smaller(capacity, MAX_BYTES);
    }
    return grown;
}

/* Returns the zeroed room that follows the head, or NULL. */
static void *append(struct apex_logged head, size_t room) {
    size_t size = sizeof head + room;
    buffer.has_overflowed = buffer.has_overflowed || !make_room(size);
    if (buffer.has_overflowed)
        return NULL;
    head.size = (uint32_t)size;
    char *start = memcpy(buffer.bytes + buffer.size, &head, sizeof head);
    buffer.size += size;
    return memset(start + sizeof head, 0, room);
}

void log_call(const struct entry *entry, CUstream stream, enum apex_logged_kind kind,
              const uint64_t *what) {
    struct apex_logged head = {.kind = kind, .stream = (word)stream, .name = entry->function->name};
    if (what)
        memcpy(head.what, what, sizeof head.what);
    lock();
    append(head, 0);
    unlock();
}

static word add_attribute(word hash, const CUlaunchAttribute *attribute, int bytes) {
    return bytes ? hash_bytes(hash_add(hash, attribute->id), &attribute->value, (size_t)bytes)
                 : hash;
}

/* False if one names an event or an address, or is not known. */
static bool hash_attributes(const struct entry *entry, const CUlaunchConfig *config, word *hash) {
    static const CUlaunchAttribute cooperative = {CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
                                                  .value.cooperative = 1};
    *hash =
        add_attribute(0, &cooperative, entry->kind == CLASS_launch_cooperative ? sizeof(int) : 0);
    for (unsigned i = 0; config->attrs && i < config->numAttrs; i++) {
        const CUlaunchAttribute *attribute = &config->attrs[i];
        int bytes = launch_attribute_bytes(attribute);
        if (bytes < 0 && attribute->id != cooperative.id)
            return false;
        *hash = add_attribute(*hash, attribute, bytes < 0 ? (int)sizeof(int) : bytes);
    }
    return true;
}

/* A launch's parameters, whichever way it passed them. */
struct values {
    int count; /* -1 if they cannot be read */
    const struct parameter_place *places;
    const char *packed;
};

static struct values values_of(const struct launch *launch, const struct signature *signature,
                               struct parameter_place *whole) {
    struct values values = {signature->parameter_count, signature->places, NULL};
    if (launch->parameters || !launch->extra)
        return launch->parameters || !values.count ? values : (struct values){.count = -1};
    size_t size = 0;
    values.packed = launch_packed_buffer(launch->extra, &size);
    if (!values.packed)
        return (struct values){.count = -1};
    bool is_split = values.count > 0;
    for (int i = 0; i < values.count; i++)
        is_split &= values.places[i].offset + values.places[i].size <= size;
    *whole = (struct parameter_place){0, (uint32_t)size};
    return is_split ? values : (struct values){1, whole, values.packed};
}

static void append_kernel(struct apex_logged head, const struct launch *launch,
                          struct values values) {
    head.parameter_count = (uint32_t)values.count;
    size_t sizes_bytes = round_up(head.parameter_count * sizeof(uint32_t), sizeof(word));
    size_t room = sizes_bytes;
    for (int i = 0; i < values.count; i++)
        room += round_up(values.places[i].size, sizeof(word));
    uint32_t *sizes = append(head, room);
    if (!sizes)
        return;
    char *next = (char *)sizes + sizes_bytes;
    for (int i = 0; i < values.count; i++) {
        sizes[i] = values.places[i].size;
        const void *value =
            values.packed ? values.packed + values.places[i].offset : launch->parameters[i];
        if (value)
            memcpy(next, value, sizes[i]);
        next += round_up(sizes[i], sizeof(word));
    }
}

void log_launch(const struct entry *entry, const struct launch *launch,
                const struct signature *signature) {
    const CUlaunchConfig *config = &launch->config;
    struct apex_logged head = {.kind = APEX_LOGGED_OTHER,
                               .stream = (word)stream_named(entry, config->hStream),
                               .name = signature ? signature->name : entry->function->name};
    struct parameter_place whole;
    struct values values =
        signature ? values_of(launch, signature, &whole) : (struct values){.count = -1};
    if (!signature || values.count < 0 || !hash_attributes(entry, config, &head.what[3])) {
        append(head, 0);
        return;
    }
    const unsigned shape[] = {config->gridDimX,  config->gridDimY,  config->gridDimZ,
                              config->blockDimX, config->blockDimY, config->blockDimZ};
    head.kind = APEX_LOGGED_KERNEL;
    head.what[0] = signature->name_hash;
    head.what[1] = hash_bytes(0, shape, sizeof shape);
    head.what[2] = config->sharedMemBytes;
    append_kernel(head, launch, values);
}
