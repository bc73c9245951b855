#include "features/memory/compress.h"

#include "base/lock.h"
#include "base/options.h"
#include "calls/handlers.h"
#include "record/status.h"
#include "state/blocks.h"
#include "state/driver.h"
#include "state/mappings.h"

/* Whole pages are mapped, which wastes at most an eighth of this. */
enum { MIN_BYTES = 16 << 20 };

bool compress_suits(size_t bytes) {
    return !has_stepped_aside(APEX_COMPRESS) && bytes >= MIN_BYTES && bytes <= SIZE_MAX / 2;
}

static bool is_supported(const CUmemAllocationProp *wanted) {
    int can_compress = 0;
    size_t granularity = 0;
    return !driver.cuDeviceGetAttribute(&can_compress,
                                        CU_DEVICE_ATTRIBUTE_GENERIC_COMPRESSION_SUPPORTED,
                                        wanted->location.id) &&
           can_compress &&
           !driver.cuMemGetAllocationGranularity(&granularity, wanted,
                                                 CU_MEM_ALLOC_GRANULARITY_MINIMUM) &&
           granularity && DEVICE_PAGE_BYTES % granularity == 0;
}

CUdeviceptr compress_allocate(CUdevice device, size_t bytes) {
    const CUmemAllocationProp wanted = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                        .location = device_location(device),
                                        .allocFlags.compressionType =
                                            CU_MEM_ALLOCATION_COMP_GENERIC};
    if (!is_supported(&wanted)) {
        step_aside(APEX_COMPRESS, APEX_UNSUPPORTED, "");
        return 0;
    }
    bytes = round_up(bytes, DEVICE_PAGE_BYTES);
    CUmemGenericAllocationHandle memory = 0;
    if (driver.cuMemCreate(&memory, bytes, &wanted, 0) != CUDA_SUCCESS)
        return 0;
    /* Compression is only a hint, and plain memory gives up less. */
    CUmemAllocationProp granted = {0};
    bool is_compressible = !driver.cuMemGetAllocationPropertiesFromHandle(&granted, memory) &&
                           granted.allocFlags.compressionType == CU_MEM_ALLOCATION_COMP_GENERIC;
    CUdeviceptr address = is_compressible ? mapping_make(memory, device, bytes) : 0;
    /* The mapping keeps the memory. */
    driver.cuMemRelease(memory);
    return address;
}

struct search {
    CUcontext owner;
    CUdeviceptr after;
    struct block found;
};

static bool keep_if_next(struct block *block, void *data) {
    struct search *search = data;
    if (block->memory == MEMORY_COMPRESSIBLE && block->context == search->owner &&
        block->address > search->after &&
        (!search->found.address || block->address < search->found.address))
        search->found = *block;
    return false;
}

/* What enabling peer access does by itself for plain memory. */
static void open_to_peer(CUcontext owner, CUdevice device) {
    for (CUdeviceptr after = 0;;) {
        struct search search = {.owner = owner, .after = after};
        lock();
        blocks_visit(keep_if_next, &search);
        unlock();
        if (!search.found.address)
            return;
        after = search.found.address;
        mapping_open_to(device, after, search.found.bytes);
    }
}

static int enable_peer_access(struct entry *entry, word *args) {
    step_aside(APEX_COMPRESS, APEX_SHARED_MEMORY, entry->function->name);
    int result = call_inner(APEX_COMPRESS, entry, args);
    if (result == CUDA_SUCCESS)
        open_to_peer(as_pointer(args[0]), current_device());
    return result;
}

handler *compress_wrap(const struct function *function) {
    bool is_wanted = function->kind == CLASS_peer_access && feature_is_wanted(APEX_COMPRESS);
    return is_wanted ? enable_peer_access : NULL;
}
