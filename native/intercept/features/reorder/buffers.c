#include "features/reorder/buffers.h"

#include <stdlib.h>

#include "base/lock.h"
#include "queue/queue.h"
#include "state/driver.h"

/* The header has a structure of this name too. */
#define entry search_entry
#include <search.h>
#undef entry

enum { REMEMBERED_FREES = 1024 };

struct buffer {
    struct extent extent;
    uint64_t since, until; /* the queue's tail when it came and went */
};

static struct spinlock buffers_lock;
static struct shelf {
    void *tree;
    uint64_t free_count;
    struct buffer freed[REMEMBERED_FREES];
} shelves[BUFFER_KINDS];
static bool has_seen_tensors;

/* Extents that overlap are equal. */
static int compare(const void *first, const void *second) {
    const struct extent *a = first, *b = second;
    return a->end <= b->start ? -1 : a->start >= b->end;
}

static struct buffer *find(struct shelf *shelf, struct extent extent) {
    void *node = tfind(&extent, &shelf->tree, compare);
    return node ? *(struct buffer **)node : NULL;
}

static void remove_overlapping(struct shelf *shelf, struct extent extent) {
    for (struct buffer *buffer; (buffer = find(shelf, extent)); free(buffer)) {
        tdelete(buffer, &shelf->tree, compare);
        buffer->until = queue_tail();
        shelf->freed[shelf->free_count++ % REMEMBERED_FREES] = *buffer;
    }
}

void buffer_add(enum buffer_kind kind, struct extent extent) {
    if (extent.start >= extent.end)
        return;
    struct buffer *buffer = malloc(sizeof *buffer);
    spin_lock(&buffers_lock);
    remove_overlapping(&shelves[kind], extent);
    if (buffer) {
        *buffer = (struct buffer){extent, queue_tail(), NOW};
        if (!tsearch(buffer, &shelves[kind].tree, compare))
            free(buffer);
    }
    if (kind == TENSORS)
        POKE(has_seen_tensors, true);
    spin_unlock(&buffers_lock);
}

void buffer_remove(enum buffer_kind kind, word address) {
    spin_lock(&buffers_lock);
    remove_overlapping(&shelves[kind], (struct extent){address, address + 1});
    spin_unlock(&buffers_lock);
}

void buffers_forget(void) {
    spin_lock(&buffers_lock);
    for (size_t kind = 0; kind < BUFFER_KINDS; kind++)
        remove_overlapping(&shelves[kind], (struct extent){0, UINT64_MAX});
    spin_unlock(&buffers_lock);
}

bool has_tensors(void) { return PEEK(has_seen_tensors); }

bool holds_tensors(struct extent allocation) {
    spin_lock(&buffers_lock);
    bool holds_one = find(&shelves[TENSORS], allocation);
    spin_unlock(&buffers_lock);
    return holds_one;
}

static const struct buffer *find_freed(const struct shelf *shelf, struct extent point,
                                       uint64_t position) {
    for (uint64_t back = 1; back <= smaller(shelf->free_count, REMEMBERED_FREES); back++) {
        const struct buffer *buffer = &shelf->freed[(shelf->free_count - back) % REMEMBERED_FREES];
        if (buffer->until < position)
            break;
        if (buffer->since < position && compare(&point, buffer) == 0)
            return buffer;
    }
    return NULL;
}

struct extent buffer_at(enum buffer_kind kind, word address, uint64_t position) {
    struct extent point = {address, address + 1};
    spin_lock(&buffers_lock);
    const struct buffer *buffer = find(&shelves[kind], point);
    if (!buffer || buffer->since >= position)
        buffer = find_freed(&shelves[kind], point, position);
    struct extent extent = buffer ? buffer->extent : (struct extent){0};
    spin_unlock(&buffers_lock);
    return extent;
}

enum memory_kind memory_at(word address) {
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_IS_MANAGED};
    unsigned type = 0, is_managed = 0;
    /* Unlike the single form, this succeeds for an address that the driver does not know. */
    if (driver.cuPointerGetAttributes(COUNT_OF(attributes), attributes,
                                      (void *[]){&type, &is_managed}, address) != CUDA_SUCCESS)
        return OTHER_MEMORY;
    if (!type && !is_managed)
        return NO_MEMORY;
    return type == CU_MEMORYTYPE_DEVICE && !is_managed ? PLAIN_DEVICE_MEMORY : OTHER_MEMORY;
}
