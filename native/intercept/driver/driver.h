/* The driver functions that APEX calls for its own purposes. A missing one is NULL. */
#ifndef APEX_DRIVER_H
#define APEX_DRIVER_H

#include "base.h"

enum { MIN_DRIVER_VERSION = 12040 }; /* brought cuFuncGetParamInfo */
enum { NO_DEVICE = -1 };

// clang-format off
#define EACH_FUNCTION_FOR_SUBMIT(X)                                                                \
    X(cuCtxGetCurrent) X(cuCtxSetCurrent) X(cuCtxPushCurrent_v2) X(cuCtxPopCurrent_v2)             \
    X(cuCtxGetDevice) X(cuDevicePrimaryCtxGetState) X(cuStreamGetCtx) X(cuStreamGetFlags)          \
    X(cuStreamIsCapturing) X(cuFuncGetName) X(cuKernelGetName) X(cuFuncGetParamInfo)               \
    X(cuKernelGetParamInfo) X(cuFuncGetAttribute) X(cuKernelGetAttribute)
#define EACH_FUNCTION_FOR_TIMING(X)                                                                \
    X(cuCtxGetId) X(cuEventCreate) X(cuEventRecord) X(cuEventElapsedTime) X(cuStreamQuery)         \
    X(cuEventQuery) X(cuThreadExchangeStreamCaptureMode)
#define EACH_FUNCTION_FOR_BATCH(X)                                                                 \
    X(cuGraphCreate) X(cuGraphDestroy) X(cuGraphAddKernelNode_v2) X(cuGraphInstantiateWithFlags)   \
    X(cuGraphExecKernelNodeSetParams_v2) X(cuGraphLaunch) X(cuGraphExecDestroy)                   \
    X(cuDeviceGetAttribute) X(cuFuncGetModule) X(cuMemGetInfo_v2)
#define EACH_FUNCTION_FOR_REORDER(X)                                                               \
    X(cuPointerGetAttributes) X(cuKernelGetFunction)                                               \
    X(cuEventDestroy_v2) X(cuStreamWaitEvent) X(cuGraphClone) X(cuGraphExecGetFlags)               \
    X(cuGraphGetNodes) X(cuGraphGetEdges_v2) X(cuGraphNodeGetType) X(cuGraphAddDependencies_v2)    \
    X(cuGraphRemoveDependencies_v2) X(cuGraphKernelNodeGetParams_v2)                               \
    X(cuGraphKernelNodeGetAttribute) X(cuGraphMemsetNodeGetParams) X(cuGraphMemcpyNodeGetParams)
#define EACH_FUNCTION_FOR_POOL(X)                                                                  \
    X(cuMemAlloc_v2) X(cuMemFree_v2) X(cuDeviceTotalMem_v2) X(cuCtxSynchronize) X(cuCtxRecordEvent)
#define EACH_FUNCTION_FOR_COMPRESS(X)                                                              \
    X(cuMemCreate) X(cuMemRelease) X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemMap)          \
    X(cuMemUnmap) X(cuMemSetAccess) X(cuMemGetAllocationGranularity)                               \
    X(cuMemGetAllocationPropertiesFromHandle)
#define EACH_FUNCTION_FOR_L2(X)                                                                    \
    X(cuStreamSetAttribute) X(cuCtxGetLimit) X(cuCtxSetLimit) X(cuCtxResetPersistingL2Cache)
#define EACH_FUNCTION_FOR_SPILL(X)                                                                 \
    X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemHostGetDevicePointer_v2)
#define EACH_FUNCTION(X)                                                                           \
    EACH_FUNCTION_FOR_SUBMIT(X) EACH_FUNCTION_FOR_TIMING(X) EACH_FUNCTION_FOR_BATCH(X)             \
    EACH_FUNCTION_FOR_POOL(X) EACH_FUNCTION_FOR_COMPRESS(X) EACH_FUNCTION_FOR_L2(X)                \
    EACH_FUNCTION_FOR_SPILL(X) X(cuDriverGetVersion) X(cuGetErrorName) X(cuDeviceGetCount)         \
    X(cuDeviceGetUuid_v2) X(cuMemGetAddressRange_v2) X(cuLogsCurrent) X(cuLogsDumpToMemory)        \
    EACH_FUNCTION_FOR_REORDER(X)
// clang-format on

extern struct driver {
#define DRIVER_FIELD(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)
    EACH_FUNCTION(DRIVER_FIELD)
#undef DRIVER_FIELD
    int version;
} driver;

bool driver_is_initialised(void);
void driver_load(void);
/* One that the feature needs, or NULL. */
const char *driver_find_missing_function(enum apex_feature feature);
bool driver_can_time_kernels(void);
/* NULL if there is none. */
CUcontext current_context(void);
/* NO_DEVICE if there is no current context. */
CUdevice current_device(void);
/* Such as 90, or 0. */
unsigned driver_architecture(CUdevice device);
/* Whether it was told to compile PTX even where a module has machine code. */
bool driver_ignores_machine_code(void);
/* Unlike a handle, it never comes to mean another context. 0 if there is none. */
word current_context_id(void);
/* Returns the thread's former mode. Unless it is relaxed, destroying a graph, freeing memory or
 * querying an event spoils a capture, even one that another thread has only just begun. */
CUstreamCaptureMode capture_mode_exchange(CUstreamCaptureMode mode);

#endif
