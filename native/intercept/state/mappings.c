#include "state/mappings.h"

#include "state/blocks.h"
#include "state/driver.h"

int mapping_open_to(CUdevice device, CUdeviceptr address, size_t bytes) {
    CUmemAccessDesc access = {device_location(device), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return driver.cuMemSetAccess(address, round_up(bytes, DEVICE_PAGE_BYTES), &access, 1);
}

CUdeviceptr mapping_make(CUmemGenericAllocationHandle memory, CUdevice device, size_t bytes) {
    CUdeviceptr address = 0;
    bytes = round_up(bytes, DEVICE_PAGE_BYTES);
    if (driver.cuMemAddressReserve(&address, bytes, DEVICE_PAGE_BYTES, 0, 0) != CUDA_SUCCESS)
        return 0;
    if (driver.cuMemMap(address, bytes, 0, memory, 0) != CUDA_SUCCESS) {
        driver.cuMemAddressFree(address, bytes);
        return 0;
    }
    if (mapping_open_to(device, address, bytes) == CUDA_SUCCESS)
        return address;
    mapping_remove(address, bytes);
    return 0;
}

int mapping_remove(CUdeviceptr address, size_t bytes) {
    bytes = round_up(bytes, DEVICE_PAGE_BYTES);
    int error = driver.cuMemUnmap(address, bytes);
    return error ? error : (int)driver.cuMemAddressFree(address, bytes);
}
