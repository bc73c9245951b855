#include "state/driver.h"

#include <stdio.h>
#include <stdlib.h>

#include "loader/binding.h"

struct driver driver;

bool driver_is_initialised(void) {
    __typeof__(cuDeviceGetCount) *count_devices = binding_driver_symbol("cuDeviceGetCount");
    int count = 0;
    return count_devices && count_devices(&count) == CUDA_SUCCESS;
}

void driver_load(void) {
#define LOAD(name) driver.name = binding_driver_symbol(#name);
    EACH_USED_FUNCTION(LOAD)
#undef LOAD
    if (driver.cuDriverGetVersion)
        driver.cuDriverGetVersion(&driver.version);
}

bool driver_lacks(const char *names, char missing[MAX_FUNCTION_NAME]) {
    for (int length = 0; sscanf(names, "%63s%n", missing, &length) == 1; names += length)
        if (!binding_driver_symbol(missing))
            return true;
    return false;
}

CUcontext current_context(void) {
    CUcontext context = NULL;
    if (likely(driver.cuCtxGetCurrent))
        driver.cuCtxGetCurrent(&context);
    return context;
}

/* With no context these two do not ask, as the driver would log an error. */
CUdevice current_device(void) {
    CUdevice device = NO_DEVICE;
    if (current_context() && driver.cuCtxGetDevice)
        driver.cuCtxGetDevice(&device);
    return device;
}

word current_context_id(void) {
    unsigned long long id = 0;
    CUcontext context = current_context();
    return likely(context && driver.cuCtxGetId) && !driver.cuCtxGetId(context, &id) ? id + 1 : 0;
}

uint64_t device_total_bytes(CUdevice device) {
    static size_t known[APEX_MAX_DEVICES];
    bool can_keep = (unsigned)device < APEX_MAX_DEVICES;
    size_t bytes = can_keep ? PEEK(known[device]) : 0;
    if (!bytes && device != NO_DEVICE && driver.cuDeviceTotalMem_v2 &&
        driver.cuDeviceTotalMem_v2(&bytes, device) == CUDA_SUCCESS && can_keep)
        POKE(known[device], bytes);
    return bytes;
}

unsigned driver_architecture(CUdevice device) {
    int major = 0, minor = 0;
    driver.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    driver.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    return (unsigned)(10 * major + minor);
}

bool driver_ignores_machine_code(void) {
    return getenv("CUDA_FORCE_PTX_JIT") || getenv("CUDA_FORCE_JIT");
}

CUstreamCaptureMode capture_mode_exchange(CUstreamCaptureMode mode) {
    if (likely(driver.cuThreadExchangeStreamCaptureMode))
        driver.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

enum memory_kind memory_at(word address) {
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_IS_MANAGED};
    unsigned type = 0, is_managed = 0;
    /* Unlike the single form, this succeeds for an address that the driver does not know. */
    if (!driver.cuPointerGetAttributes ||
        driver.cuPointerGetAttributes(COUNT_OF(attributes), attributes,
                                      (void *[]){&type, &is_managed}, address) != CUDA_SUCCESS)
        return OTHER_MEMORY;
    if (!type && !is_managed)
        return NO_MEMORY;
    return type == CU_MEMORYTYPE_DEVICE && !is_managed ? PLAIN_DEVICE_MEMORY : OTHER_MEMORY;
}
