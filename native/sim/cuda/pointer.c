/* Questions about an address. */
#include "driver.h"

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    ENTER(cuMemGetAddressRange_v2, 3020);
    CUcontext context;
    TRY(context_current(&context));
    const struct allocation *allocation = memory_find(address);
    REQUIRE(allocation, CUDA_ERROR_NOT_FOUND);
    if (base)
        *base = allocation->base;
    if (size)
        *size = allocation->size;
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *pointer, unsigned flags) {
    ENTER(cuMemHostGetDevicePointer_v2, 3020);
    CUcontext context;
    TRY(context_current(&context));
    const struct allocation *allocation = memory_find((uintptr_t)pointer);
    REQUIRE_VALUE(address && !flags && allocation && allocation->kind != MEMORY_DEVICE);
    *address = (uintptr_t)pointer;
    return CUDA_SUCCESS;
}

#define ANSWER(name, type, value)                                                                  \
    case CU_POINTER_ATTRIBUTE_##name:                                                              \
        *(type *)data = (value);                                                                   \
        return CUDA_SUCCESS

static CUresult get_attribute(void *data, CUpointer_attribute attribute, CUdeviceptr address) {
    static const struct allocation unknown = {.device = CU_DEVICE_INVALID};
    const struct allocation *found = memory_find(address);
    const struct allocation *allocation = found ? found : &unknown;
    unsigned type = allocation->kind <= MEMORY_MANAGED ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    REQUIRE_VALUE(data);
    switch (attribute) {
        ANSWER(CONTEXT, CUcontext, allocation->context);
        ANSWER(MEMORY_TYPE, unsigned, found ? type : 0);
        ANSWER(DEVICE_POINTER, CUdeviceptr, found ? address : 0);
        ANSWER(HOST_POINTER, CUdeviceptr, allocation->kind != MEMORY_DEVICE ? address : 0);
        ANSWER(SYNC_MEMOPS, unsigned, 0);
        ANSWER(BUFFER_ID, unsigned long long, allocation->id);
        ANSWER(IS_MANAGED, unsigned, allocation->kind == MEMORY_MANAGED);
        ANSWER(DEVICE_ORDINAL, int, allocation->device);
        ANSWER(RANGE_START_ADDR, CUdeviceptr, allocation->base);
        ANSWER(RANGE_SIZE, size_t, allocation->size);
        ANSWER(MAPPED, unsigned, found != NULL);
        ANSWER(MAPPING_BASE_ADDR, CUdeviceptr, allocation->base);
        ANSWER(MAPPING_SIZE, size_t, allocation->size);
        ANSWER(MEMPOOL_HANDLE, CUmemoryPool, NULL);
        ANSWER(ACCESS_FLAGS, unsigned, found ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE : 0);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address) {
    ENTER(cuPointerGetAttribute, 4000);
    const struct allocation *allocation = memory_find(address);
    REQUIRE_VALUE(allocation);
    REQUIRE_VALUE(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER ||
                  allocation->kind != MEMORY_DEVICE);
    return get_attribute(data, attribute, address);
}

/* Unlike the single form, it answers for an unknown address too, with empty values. */
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data,
                                CUdeviceptr address) {
    ENTER(cuPointerGetAttributes, 7000);
    REQUIRE_VALUE(count && attributes && data);
    for (unsigned i = 0; i < count; i++)
        TRY(get_attribute(data[i], attributes[i], address));
    return CUDA_SUCCESS;
}
