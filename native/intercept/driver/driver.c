#include "driver/driver.h"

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

const char *driver_find_missing_function(enum apex_feature feature) {
    if (feature == APEX_SUBMIT)
        return first_missing((const char *[]){EACH_FUNCTION_FOR_SUBMIT(NAME) NULL});
    if (feature == APEX_BATCH)
        return first_missing((const char *[]){EACH_FUNCTION_FOR_BATCH(NAME) NULL});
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
