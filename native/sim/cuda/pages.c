/* cuMemAlloc's memory. Like the real driver, this packs small blocks into 2 MB pages, rounds the
 * others up to whole ones, and frees a page with its last block. */
#include <stdlib.h>
#include <sys/mman.h>

#include "driver.h"

enum { SMALL_BLOCK = 1 << 20 };

struct pages {
    CUcontext context;
    char *mapping, *start;
    size_t size, used, blocks;
};

static size_t rounded_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

static CUresult map_pages(CUcontext context, size_t size, struct pages **result) {
    REQUIRE(size <= settings.memory_bytes, CUDA_ERROR_OUT_OF_MEMORY);
    size = rounded_up(size, PAGE_BYTES);
    TRY(memory_charge(context->device, (int64_t)size));
    char *mapping = mmap(NULL, size + PAGE_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) {
        memory_charge(context->device, -(int64_t)size);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    struct pages pages = {.context = context,
                          .mapping = mapping,
                          .start = host_pointer(rounded_up((uintptr_t)mapping, PAGE_BYTES)),
                          .size = size};
    *result = duplicate(&pages, sizeof pages);
    return CUDA_SUCCESS;
}

CUresult pages_take(struct allocation *block) {
    CUcontext context = block->context;
    struct pages *pages = context->open_page;
    bool is_small = block->size <= SMALL_BLOCK;
    if (!is_small || !pages || block->size > pages->size - pages->used)
        TRY(map_pages(context, block->size, &pages));
    if (is_small)
        context->open_page = pages;
    block->pages = pages;
    block->base = (uintptr_t)pages->start + pages->used;
    pages->used += rounded_up(block->size, BLOCK_ALIGNMENT);
    pages->blocks++;
    return CUDA_SUCCESS;
}

void pages_give_back(const struct allocation *block) {
    struct pages *pages = block->pages;
    size_t offset = block->base - (uintptr_t)pages->start;
    if (offset + rounded_up(block->size, BLOCK_ALIGNMENT) == pages->used)
        pages->used = offset;
    if (--pages->blocks)
        return;
    if (pages->context->open_page == pages)
        pages->context->open_page = NULL;
    memory_charge(block->device, -(int64_t)pages->size);
    munmap(pages->mapping, pages->size + PAGE_BYTES);
    free(pages);
}
