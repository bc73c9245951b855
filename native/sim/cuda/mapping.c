/* Virtual memory management, as far as mapping one whole allocation at one address. */
#include <sys/mman.h>

#include "driver.h"

enum { GRANULARITY = 2 << 20 };

struct physical {
    CUmemAllocationProp properties;
    size_t size;
    CUdeviceptr mapped_at;
    bool is_released;
};

static struct pool physicals = POOL(struct physical, 4096);

static struct physical *find(CUmemGenericAllocationHandle handle) {
    struct physical *physical = pool_find(&physicals, host_pointer(handle));
    return physical && !physical->is_released ? physical : NULL;
}

static struct physical *mapped_at(CUdeviceptr address, size_t size) {
    FOR_EACH(struct physical, physical, &physicals) {
        if (address && physical->mapped_at == address && physical->size == size)
            return physical;
    }
    return NULL;
}

static CUresult free_if_unused(struct physical *physical) {
    if (physical->is_released && !physical->mapped_at) {
        memory_charge(physical->properties.location.id, -(int64_t)physical->size);
        pool_release(&physicals, physical);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option) {
    ENTER(cuMemGetAllocationGranularity, 10020);
    REQUIRE_VALUE(granularity && properties && option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
    *granularity = GRANULARITY;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
    ENTER(cuMemCreate, 10020);
    REQUIRE_VALUE(handle && (int64_t)size > 0 && size % GRANULARITY == 0 && properties && !flags);
    REQUIRE_VALUE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
                  properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    TRY(device_check(properties->location.id));
    TRY(memory_charge(properties->location.id, (int64_t)size));
    struct physical *physical = pool_take(&physicals);
    if (!physical) {
        memory_charge(properties->location.id, -(int64_t)size);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *physical = (struct physical){.properties = *properties, .size = size};
    *handle = (uintptr_t)physical;
    call_costs(ALLOC_COST);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemGenericAllocationHandle handle) {
    ENTER(cuMemGetAllocationPropertiesFromHandle, 10020);
    const struct physical *physical = find(handle);
    REQUIRE_VALUE(properties && physical);
    *properties = physical->properties;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    ENTER(cuMemRelease, 10020);
    struct physical *physical = find(handle);
    REQUIRE_VALUE(physical);
    physical->is_released = true;
    return free_if_unused(physical);
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    ENTER(cuMemAddressReserve, 10020);
    REQUIRE_VALUE(address && size && size % GRANULARITY == 0 && alignment <= GRANULARITY && !hint &&
                  !flags);
    void *range = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(range != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    *address = (uintptr_t)range;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    ENTER(cuMemAddressFree, 10020);
    REQUIRE_VALUE(address && !memory_find(address) && munmap(host_pointer(address), size) == 0);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
    ENTER(cuMemMap, 10020);
    struct physical *physical = find(handle);
    REQUIRE_VALUE(address && physical && !offset && !flags);
    REQUIRE(size == physical->size && !physical->mapped_at, CUDA_ERROR_NOT_SUPPORTED);
    physical->mapped_at = address;
    return CUDA_SUCCESS;
}

/* Only this makes the memory usable. */
CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count) {
    ENTER(cuMemSetAccess, 10020);
    const struct physical *physical = mapped_at(address, size);
    REQUIRE_VALUE(physical && access && count);
    if (!memory_find(address))
        memory_map(address, size, physical->properties.location.id);
    return CUDA_SUCCESS;
}

/* It does not wait for work that still uses the memory. */
CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    ENTER(cuMemUnmap, 10020);
    struct physical *physical = mapped_at(address, size);
    REQUIRE_VALUE(physical);
    physical->mapped_at = 0;
    free_if_unused(physical);
    memory_release(address);
    return CUDA_SUCCESS;
}
