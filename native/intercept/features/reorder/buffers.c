#include "features/reorder/buffers.h"

#include <stdlib.h>

#include "base/lock.h"
#include "queue/queue.h"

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
static struct table {
    void *tree;
    uint64_t free_count;
    struct buffer freed[REMEMBERED_FREES];
} tables[BUFFER_KINDS];
static bool has_seen_tensors;

/* Extents that overlap are equal. */
static int compare(const void *first, const void *second) {
    const struct extent *a = first, *b = second;
    return a->end <= b->start ? -1 : a->start >= b->end;
}

static struct buffer *find(struct table *table, struct extent extent) {
    void *node = tfind(&extent, &table->tree, compare);
    return node ? *(struct buffer **)node : NULL;
}

static void remove_overlapping(struct table *table, struct extent extent) {
    for (struct buffer *buffer; (buffer = find(table, extent)); free(buffer)) {
        tdelete(buffer, &table->tree, compare);
        buffer->until = queue_tail();
        table->freed[table->free_count++ % REMEMBERED_FREES] = *buffer;
    }
}

void buffer_add(enum buffer_kind kind, struct extent extent) {
    if (extent.start >= extent.end)
        return;
    struct buffer *buffer = malloc(sizeof *buffer);
    spin_lock(&buffers_lock);
    remove_overlapping(&tables[kind], extent);
    if (buffer) {
        *buffer = (struct buffer){extent, queue_tail(), NOW};
        if (!tsearch(buffer, &tables[kind].tree, compare))
            free(buffer);
    }
    if (kind == TENSORS)
        POKE(has_seen_tensors, true);
    spin_unlock(&buffers_lock);
}

void buffer_remove(enum buffer_kind kind, word address) {
    spin_lock(&buffers_lock);
    remove_overlapping(&tables[kind], (struct extent){address, address + 1});
    spin_unlock(&buffers_lock);
}

void buffers_forget(void) {
    spin_lock(&buffers_lock);
    for (size_t kind = 0; kind < BUFFER_KINDS; kind++)
        remove_overlapping(&tables[kind], (struct extent){0, UINT64_MAX});
    spin_unlock(&buffers_lock);
}

bool has_tensors(void) { return PEEK(has_seen_tensors); }

bool holds_tensors(struct extent allocation) {
    spin_lock(&buffers_lock);
    bool holds_one = find(&tables[TENSORS], allocation);
    spin_unlock(&buffers_lock);
    return holds_one;
}

static const struct buffer *find_freed(const struct table *table, struct extent point,
                                       uint64_t position) {
    for (uint64_t back = 1; back <= smaller(table->free_count, REMEMBERED_FREES); back++) {
        const struct buffer *buffer = &table->freed[(table->free_count - back) % REMEMBERED_FREES];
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
    const struct buffer *buffer = find(&tables[kind], point);
    if (!buffer || buffer->since >= position)
        buffer = find_freed(&tables[kind], point, position);
    struct extent extent = buffer ? buffer->extent : (struct extent){0};
    spin_unlock(&buffers_lock);
    return extent;
}
