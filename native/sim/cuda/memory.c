/* Allocations. Device memory is host memory, so one sorted table describes every address. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { ALIGNMENT = BLOCK_ALIGNMENT, SMALL_BLOCK = 1 << 20 };

static struct allocation *table;
static size_t table_size;
static size_t small_blocks;

/* The index of the first allocation that ends after the address. */
static size_t position(CUdeviceptr address) {
    size_t low = 0;
    for (size_t high = table_size; low < high;) {
        size_t middle = (low + high) / 2;
        if (table[middle].base + table[middle].size <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct allocation *containing(CUdeviceptr address) {
    size_t index = position(address);
    return index < table_size && table[index].base <= address ? &table[index] : NULL;
}

struct allocation *memory_find(CUdeviceptr address) {
    struct allocation *allocation = containing(address);
    return allocation && !allocation->freed ? allocation : NULL;
}

struct ptx_range memory_range(uint64_t address) {
    driver_lock();
    const struct allocation *allocation = containing(address);
    struct ptx_range range = {};
    if (allocation)
        range = (struct ptx_range){allocation->base, allocation->size};
    driver_unlock();
    return range;
}

static bool is_on_device(const struct allocation *allocation) {
    return allocation->kind <= MEMORY_MANAGED && !allocation->is_mapping;
}

static bool is_small_block(const struct allocation *allocation) {
    return is_on_device(allocation) && allocation->context && allocation->size <= SMALL_BLOCK;
}

static _Atomic uint64_t *used_bytes(CUdevice device) {
    return &this_process->memory[device_card(device)];
}

static void insert(struct allocation allocation) {
    size_t index = position(allocation.base);
    table = grow(table, table_size, sizeof *table);
    memmove(&table[index + 1], &table[index], (table_size++ - index) * sizeof *table);
    allocation.id = next_id();
    table[index] = allocation;
    small_blocks += is_small_block(&allocation);
    if (is_on_device(&allocation) && !allocation.pages)
        *used_bytes(allocation.device) += allocation.size;
}

CUresult memory_charge(CUdevice device, int64_t size) {
    REQUIRE(size <= (int64_t)(settings.memory_bytes - *used_bytes(device)),
            CUDA_ERROR_OUT_OF_MEMORY);
    *used_bytes(device) += (uint64_t)size;
    return CUDA_SUCCESS;
}

void memory_map(CUdeviceptr base, size_t size, CUdevice device) {
    insert((struct allocation){.base = base, .size = size, .device = device, .is_mapping = true});
}

void memory_release(CUdeviceptr base) {
    struct allocation *slot = containing(base);
    if (!slot)
        return;
    struct allocation allocation = *slot;
    memmove(slot, slot + 1, (size_t)(&table[--table_size] - slot) * sizeof *table);
    small_blocks -= is_small_block(&allocation);
    if (is_on_device(&allocation) && !allocation.pages)
        *used_bytes(allocation.device) -= allocation.size;
    engine_quiesce();
    free(allocation.storage);
    if (allocation.pages)
        pages_give_back(&allocation);
}

void memory_destroy(CUcontext context) {
    CUdeviceptr next = 0;
    for (size_t index; (index = position(next)) < table_size;) {
        next = table[index].base + table[index].size;
        if (table[index].context == context && !table[index].freed)
            memory_release(table[index].base);
    }
}

static CUresult take_from_heap(struct allocation *allocation) {
    uint64_t used = is_on_device(allocation) ? *used_bytes(allocation->device) : 0;
    REQUIRE(allocation->size <= settings.memory_bytes - used, CUDA_ERROR_OUT_OF_MEMORY);
    allocation->storage = calloc(allocation->size + ALIGNMENT, 1);
    REQUIRE(allocation->storage, CUDA_ERROR_OUT_OF_MEMORY);
    allocation->base = ((uintptr_t)allocation->storage / ALIGNMENT + 1) * ALIGNMENT;
    return CUDA_SUCCESS;
}

static CUresult reserve(CUdeviceptr *address, struct allocation allocation) {
    REQUIRE_VALUE(address && allocation.size);
    bool is_plain = allocation.kind == MEMORY_DEVICE && allocation.context;
    TRY(is_plain ? pages_take(&allocation) : take_from_heap(&allocation));
    *address = allocation.base;
    insert(allocation);
    return CUDA_SUCCESS;
}

static CUresult allocate_now(CUdeviceptr *address, size_t size, enum memory_kind kind,
                             unsigned flags) {
    CUcontext context;
    TRY(context_current(&context));
    TRY(capture_forbid_unsafe_call());
    struct allocation allocation = {
        .size = size, .context = context, .device = context->device, .kind = kind, .flags = flags};
    call_costs(is_small_block(&allocation) && small_blocks ? SMALL_BLOCK_COST : ALLOC_COST);
    return reserve(address, allocation);
}

/* Like the real driver's, it waits for all the work of the context that owns the memory. */
static CUresult free_now(CUdeviceptr address, unsigned kinds, CUresult otherwise) {
    CUcontext context;
    TRY(context_current(&context));
    TRY(capture_forbid_unsafe_call());
    struct allocation *allocation = memory_find(address);
    REQUIRE(allocation && allocation->base == address && kinds >> allocation->kind & 1 &&
                !allocation->is_mapping,
            otherwise);
    call_costs(is_small_block(allocation) && small_blocks > 1 ? SMALL_BLOCK_COST : FREE_COST);
    allocation->freed = true;
    CUresult result = allocation->context ? engine_finish(allocation->context) : CUDA_SUCCESS;
    memory_release(address);
    return result;
}

static CUresult free_unless_null(CUdeviceptr address, unsigned kinds) {
    return address ? free_now(address, kinds, CUDA_ERROR_INVALID_VALUE) : CUDA_SUCCESS;
}

static CUresult allocate_pinned(void **pointer, size_t size, unsigned flags) {
    CUdeviceptr address = 0;
    REQUIRE_VALUE(pointer && flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED);
    if (size)
        TRY(allocate_now(&address, size, MEMORY_PINNED, flags));
    *pointer = host_pointer(address);
    return CUDA_SUCCESS;
}

API(cuMemAlloc_v2, 3020, (CUdeviceptr * address, size_t size),
    allocate_now(address, size, MEMORY_DEVICE, 0))
API(cuMemAllocManaged, 6000, (CUdeviceptr * address, size_t size, unsigned flags),
    flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST
        ? allocate_now(address, size, MEMORY_MANAGED, flags)
        : CUDA_ERROR_INVALID_VALUE)
API(cuMemAllocHost_v2, 3020, (void **pointer, size_t size), allocate_pinned(pointer, size, 0))
API(cuMemHostAlloc, 2020, (void **pointer, size_t size, unsigned flags),
    allocate_pinned(pointer, size, flags))
API(cuMemFree_v2, 3020, (CUdeviceptr address),
    free_unless_null(address, 1U << MEMORY_DEVICE | 1U << MEMORY_MANAGED))
API(cuMemFreeHost, 2000, (void *pointer), free_unless_null((uintptr_t)pointer, 1U << MEMORY_PINNED))
API(cuMemHostUnregister, 4000, (void *pointer),
    free_now((uintptr_t)pointer, 1U << MEMORY_REGISTERED, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED))
/* An array is only memory here. */
API(cuArrayCreate_v2, 3020, (CUarray * array, const CUDA_ARRAY_DESCRIPTOR *shape),
    allocate_now((CUdeviceptr *)array, shape ? shape->Width : 0, MEMORY_DEVICE, 0))
API(cuArrayDestroy, 2000, (CUarray array),
    free_now((uintptr_t)array, 1U << MEMORY_DEVICE, CUDA_ERROR_INVALID_HANDLE))
/* The 32-bit ABI exists, but no context of today can use it. */
API(cuMemAlloc, 2000,
    (CUdeviceptr_v1 * address __attribute__((unused)), unsigned size __attribute__((unused))),
    CUDA_ERROR_INVALID_CONTEXT)

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element) {
    ENTER(cuMemAllocPitch_v2, 3020);
    size_t row = (width + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT, size = 0;
    REQUIRE_VALUE(pitch && (element == 4 || element == 8 || element == 16));
    REQUIRE(!__builtin_mul_overflow(row, height, &size), CUDA_ERROR_OUT_OF_MEMORY);
    TRY(allocate_now(address, size, MEMORY_DEVICE, 0));
    *pitch = row;
    return CUDA_SUCCESS;
}

/* No process can open the handle. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
    ENTER(cuIpcGetMemHandle, 4010);
    const struct allocation *allocation = memory_find(address);
    REQUIRE_VALUE(handle && allocation && allocation->kind == MEMORY_DEVICE && allocation->context);
    *handle = (CUipcMemHandle){};
    memcpy(handle->reserved, &allocation->id, sizeof allocation->id);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags) {
    ENTER(cuMemHostRegister_v2, 6050);
    CUcontext context;
    CUdeviceptr base = (uintptr_t)pointer;
    TRY(context_current(&context));
    REQUIRE_VALUE(base && base + size > base);
    size_t next = position(base);
    REQUIRE(next == table_size || table[next].base >= base + size,
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    insert((struct allocation){.base = base,
                               .size = size,
                               .context = context,
                               .device = context->device,
                               .kind = MEMORY_REGISTERED,
                               .flags = flags});
    return CUDA_SUCCESS;
}

static CUresult find_for_pool(CUstream handle, CUstream *stream) {
    TRY(stream_find(handle, stream));
    call_costs(ASYNC_ALLOC_COST);
    return (*stream)->capture ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

static CUresult allocate_in_stream(CUdeviceptr *address, size_t size, CUstream stream) {
    TRY(find_for_pool(stream, &stream));
    return reserve(address, (struct allocation){.size = size, .device = stream->context->device});
}

static CUresult free_in_stream(CUdeviceptr address, CUstream stream) {
    TRY(find_for_pool(stream, &stream));
    if (!address)
        return CUDA_SUCCESS;
    struct allocation *allocation = memory_find(address);
    REQUIRE_VALUE(allocation && allocation->base == address && allocation->kind == MEMORY_DEVICE &&
                  !allocation->is_mapping);
    allocation->freed = true;
    return stream_submit(stream,
                         &(struct operation){.kind = OPERATION_FREE, .memory.target = address});
}

STREAM_API(cuMemAllocAsync, _ptsz, 11020, (CUdeviceptr * address, size_t size, CUstream stream),
           allocate_in_stream(address, size, STREAM(stream)))
STREAM_API(cuMemFreeAsync, _ptsz, 11020, (CUdeviceptr address, CUstream stream),
           free_in_stream(address, STREAM(stream)))

/* Nothing but the simulator writes to its memory, so there is never anything to flush. */
CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
                                    CUflushGPUDirectRDMAWritesScope scope) {
    ENTER(cuFlushGPUDirectRDMAWrites, 11030);
    CUcontext context;
    REQUIRE_VALUE(target == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX && scope);
    return context_current(&context);
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total) {
    ENTER(cuMemGetInfo_v2, 3020);
    CUcontext context;
    TRY(context_current(&context));
    if (available)
        *available = settings.memory_bytes - *used_bytes(context->device);
    if (total)
        *total = settings.memory_bytes;
    return CUDA_SUCCESS;
}
