#include "driver/driver.h"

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
    EACH_FUNCTION(LOAD)
#undef LOAD
    if (driver.cuDriverGetVersion)
        driver.cuDriverGetVersion(&driver.version);
}

#define NAME(name) #name,

static const char *first_missing(const char *const *names) {
    while (*names && binding_driver_symbol(*names))
        names++;
    return *names;
}

/* Every memory feature keeps its blocks in an arena. */
static const char *first_missing_for_memory(const char *const *own) {
    const char *missing =
        first_missing((const char *[]){EACH_FUNCTION_FOR_SUBMIT(NAME) EACH_FUNCTION_FOR_TIMING(NAME)
                                           EACH_FUNCTION_FOR_POOL(NAME) "cuDeviceGetAttribute",
                                       "cuMemGetInfo_v2", NULL});
    return missing ? missing : first_missing(own);
}

const char *driver_find_missing_function(enum apex_feature feature) {
    if (feature == APEX_POOL)
        return first_missing_for_memory((const char *[]){NULL});
    if (feature == APEX_COMPRESS)
        return first_missing_for_memory((const char *[]){EACH_FUNCTION_FOR_COMPRESS(NAME) NULL});
    if (feature == APEX_L2)
        return first_missing_for_memory((const char *[]){EACH_FUNCTION_FOR_L2(NAME) NULL});
    if (feature == APEX_SPILL)
        return first_missing_for_memory((const char *[]){EACH_FUNCTION_FOR_SPILL(NAME) NULL});
    if (feature == APEX_SUBMIT)
        return first_missing((const char *[]){EACH_FUNCTION_FOR_SUBMIT(NAME) NULL});
    if (feature == APEX_BATCH)
        return first_missing((const char *[]){EACH_FUNCTION_FOR_BATCH(NAME) NULL});
    if (feature == APEX_REORDER)
        return first_missing((const char *[]){EACH_FUNCTION_FOR_REORDER(
            NAME) EACH_FUNCTION_FOR_BATCH(NAME) EACH_FUNCTION_FOR_TIMING(NAME) NULL});
    return NULL;
}

bool driver_can_time_kernels(void) {
    return !first_missing((const char *[]){EACH_FUNCTION_FOR_TIMING(NAME) NULL});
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
