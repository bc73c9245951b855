/* Device memory that APEX maps by itself. Sizes are rounded up to whole pages. */
#pragma once

#include "base/base.h"

#define MAPPING_FUNCTIONS                                                                          \
    "cuMemCreate cuMemRelease cuMemAddressReserve cuMemAddressFree cuMemMap cuMemUnmap "           \
    "cuMemSetAccess "

static inline CUmemLocation device_location(CUdevice device) {
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
}

/* At a new address, or 0. The mapping keeps the memory once its handle is released. */
CUdeviceptr mapping_make(CUmemGenericAllocationHandle memory, CUdevice device, size_t bytes);
int mapping_open_to(CUdevice device, CUdeviceptr address, size_t bytes);
/* It waits for no kernel. */
int mapping_remove(CUdeviceptr address, size_t bytes);
