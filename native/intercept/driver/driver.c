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
    EACH_NEEDED_FUNCTION(LOAD)
    EACH_OPTIONAL_FUNCTION(LOAD)
#undef LOAD
    if (driver.cuDriverGetVersion)
        driver.cuDriverGetVersion(&driver.version);
}

const char *driver_find_missing_function(void) {
#define NAME(name) #name,
    static const char *const needed[] = {EACH_NEEDED_FUNCTION(NAME)};
#undef NAME
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        if (!binding_driver_symbol(needed[i]))
            return needed[i];
    return NULL;
}

CUcontext current_context(void) {
    CUcontext context = NULL;
    if (likely(driver.cuCtxGetCurrent))
        driver.cuCtxGetCurrent(&context);
    return context;
}
