#include "state/blocks.h"

#include <stdlib.h>

#include "base/map.h"
#include "record/segment.h"

#include <search.h>

/* The driver frees it with the last of its blocks. */
struct page {
    int used, cached;
};

static struct map by_address, pages, sizes[BY_HANDLE + 1];
static void *by_range;
static uint64_t live_bytes, peak_bytes, held_bytes, to_release_bytes, bytes_in[MEMORY_SPILLED + 1];
static size_t hidden_count;

uint64_t blocks_live_bytes(void) { return live_bytes; }
uint64_t blocks_bytes_in(enum block_memory memory) { return bytes_in[memory]; }
bool blocks_stay_under_peak(size_t more) { return live_bytes + more <= peak_bytes; }
size_t blocks_hidden(void) { return PEEK(hidden_count); }

uint64_t blocks_most_hidden_bytes(void) {
    /* One more page for the request's own rounding. */
    return held_bytes + to_release_bytes + (hidden_count + 1) * DEVICE_PAGE_BYTES;
}

static void show(uint64_t value, uint64_t *counter, uint64_t *peak) {
    *counter = value;
    *peak = larger(*peak, value);
}

static void show_totals(void) {
    struct apex_counters *counters = &segment->counters;
    counters->live_bytes = live_bytes;
    counters->peak_live_bytes = peak_bytes = larger(peak_bytes, live_bytes);
    counters->pool_held_bytes = held_bytes + to_release_bytes;
}

void blocks_note_peak_held(void) {
    uint64_t *peak = &segment->counters.pool_peak_held_bytes;
    *peak = larger(*peak, held_bytes);
}

static uint64_t freeable_bytes(const struct page *page) {
    return page->cached && !page->used ? DEVICE_PAGE_BYTES : 0;
}

static void count_footprint(const struct block *block, int sign) {
    bool is_cached = block->state > BLOCK_LEAVING;
    if (block->page) {
        uint64_t before = freeable_bytes(block->page);
        *(is_cached ? &block->page->cached : &block->page->used) += sign;
        block->cache->footprint += freeable_bytes(block->page) - before;
    } else if (is_cached && block->memory != MEMORY_SPILLED) {
        block->cache->footprint += round_up(block->bytes, DEVICE_PAGE_BYTES) * (uint64_t)sign;
    }
}

static word page_key(const struct block *block) { return block->address / DEVICE_PAGE_BYTES; }

static struct page *page_for(const struct block *block) {
    if (!block->cache || block->memory != MEMORY_PLAIN || block->bytes >= DEVICE_PAGE_BYTES)
        return NULL;
    struct page *page = as_pointer(map_get(&pages, page_key(block)));
    return page ? page : map_create_object(&pages, page_key(block), sizeof *page);
}

/* `sign` is 1 or -1. */
static void count(const struct block *block, int sign) {
    count_footprint(block, sign);
    uint64_t bytes = block->bytes * (uint64_t)sign;
    if (block->state != BLOCK_LIVE)
        POKE(hidden_count, hidden_count + (size_t)sign);
    if (block->state > BLOCK_LEAVING) {
        *(block->state == BLOCK_HELD ? &held_bytes : &to_release_bytes) += bytes;
        return;
    }
    live_bytes += bytes;
    bytes_in[block->memory] += bytes;
    struct apex_counters *counters = &segment->counters;
    if (unlikely(block->memory == MEMORY_COMPRESSIBLE))
        show(bytes_in[block->memory], &counters->compressible_bytes,
             &counters->peak_compressible_bytes);
    if (unlikely(block->memory == MEMORY_SPILLED))
        show(bytes_in[block->memory], &counters->spilled_bytes, &counters->peak_spilled_bytes);
}

void block_set_state(struct block *block, enum block_state state) {
    count(block, -1);
    block->state = state;
    count(block, 1);
    show_totals();
}

/* Blocks that overlap are equal. */
static int compare(const void *first, const void *second) {
    const struct block *a = first, *b = second;
    return a->address + a->bytes <= b->address ? -1 : b->address + b->bytes <= a->address;
}

static struct block *block_overlapping(CUdeviceptr address, size_t bytes) {
    struct block *const *node =
        tfind(&(struct block){.address = address, .bytes = bytes}, &by_range, compare);
    return node ? *node : NULL;
}

struct block *block_at(CUdeviceptr address) { return as_pointer(map_get(&by_address, address)); }
struct block *block_containing(CUdeviceptr address) { return block_overlapping(address, 1); }

void block_hide_address(CUdeviceptr *address) {
    /* Linux maps nothing this low. An address keeps its offset in the page, and so its alignment.
     */
    enum { UNMAPPED_PAGE = 4096 };
    const struct block *block = hidden_count ? block_containing(*address) : NULL;
    if (block && block->state != BLOCK_LIVE)
        *address = UNMAPPED_PAGE + *address % UNMAPPED_PAGE;
}

static void destroy(struct block *block) {
    tdelete(block, &by_range, compare);
    count(block, -1);
    if (block->page && !block->page->used && !block->page->cached)
        free(as_pointer(map_remove(&pages, page_key(block))));
    show_totals();
    free(block);
}

void block_remove(struct block *block) {
    if (block->state == BLOCK_TO_RELEASE) {
        struct block **link = &block->cache->to_release;
        while (*link != block)
            link = &(*link)->next_to_release;
        *link = block->next_to_release;
    }
    map_remove(&by_address, block->address);
    destroy(block);
}

struct block *block_add(struct block model) {
    /* The driver has given their addresses out again, so they were freed unseen. */
    for (struct block *stale; (stale = block_overlapping(model.address, model.bytes));)
        block_remove(stale);
    struct block *block = malloc(sizeof *block);
    if (!block)
        return NULL;
    *block = model;
    if (!map_put(&by_address, block->address, (word)block)) {
        free(block);
        return NULL;
    }
    if (!tsearch(block, &by_range, compare)) {
        map_remove(&by_address, block->address);
        free(block);
        return NULL;
    }
    block->page = page_for(block);
    count(block, 1);
    show_totals();
    return block;
}

struct visitor {
    bool (*visit)(struct block *, void *);
    void *data;
};

static bool destroy_if_told(word value, void *data) {
    const struct visitor *visitor = data;
    bool is_unwanted = visitor->visit(as_pointer(value), visitor->data);
    if (is_unwanted)
        destroy(as_pointer(value));
    return is_unwanted;
}

void blocks_visit(bool (*visit)(struct block *, void *), void *data) {
    map_remove_if(&by_address, destroy_if_told, &(struct visitor){visit, data});
}

size_t size_forget(enum size_book book, word key) {
    size_t bytes = map_remove(&sizes[book], key);
    live_bytes -= bytes;
    show_totals();
    return bytes;
}

void size_remember(enum size_book book, word key, size_t bytes) {
    live_bytes -= map_get(&sizes[book], key);
    live_bytes += map_put(&sizes[book], key, bytes) ? bytes : 0;
    show_totals();
}
