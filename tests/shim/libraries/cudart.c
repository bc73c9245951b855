/* Stands in for the runtime: the device is the current context's, or else 0. */
#include "blas.h"

_Atomic int runtime_calls;

int cudaSetDevice(int device) {
    CUcontext context;
    return cuInit(0) || cuDevicePrimaryCtxRetain(&context, device) || cuCtxSetCurrent(context);
}

int cudaGetDevice(int *device) {
    runtime_calls++;
    if (!device)
        return 1;
    if (cuCtxGetDevice(device) != CUDA_SUCCESS)
        *device = 0;
    return 0;
}
