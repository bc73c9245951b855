/* The driver functions that APEX calls for its own purposes. A missing one is NULL. */
#ifndef APEX_DRIVER_H
#define APEX_DRIVER_H

#include "base.h"

enum { MIN_DRIVER_VERSION = 12040 }; /* brought cuFuncGetParamInfo */

/* Deferring needs all of these. */
#define EACH_NEEDED_FUNCTION(X)                                                                    \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxSetCurrent) X(cuCtxPushCurrent_v2) X(cuCtxPopCurrent_v2) X(cuCtxGetDevice)              \
        X(cuDevicePrimaryCtxGetState) X(cuStreamGetCtx) X(cuStreamGetFlags) X(cuStreamIsCapturing) \
            X(cuFuncGetName) X(cuKernelGetName) X(cuFuncGetParamInfo) X(cuKernelGetParamInfo)      \
                X(cuFuncGetAttribute) X(cuKernelGetAttribute)
#define EACH_OPTIONAL_FUNCTION(X)                                                                  \
    X(cuDriverGetVersion)                                                                          \
    X(cuGetErrorName) X(cuDeviceGetCount) X(cuDeviceGetUuid_v2) X(cuPointerGetAttribute)           \
        X(cuMemGetAddressRange_v2)

extern struct driver {
#define DRIVER_FIELD(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)
    EACH_NEEDED_FUNCTION(DRIVER_FIELD)
    EACH_OPTIONAL_FUNCTION(DRIVER_FIELD)
#undef DRIVER_FIELD
    int version;
} driver;

bool driver_is_initialised(void);
void driver_load(void);
const char *driver_find_missing_function(void);
/* NULL if there is none. */
CUcontext current_context(void);

#endif
