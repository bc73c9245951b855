/* Uses the driver from a constructor, which runs before the shim's. */
#include <cuda.h>

CUresult early_result = CUDA_ERROR_UNKNOWN;

__attribute__((constructor)) static void start_early(void) {
    CUcontext context;
    early_result = cuInit(0);
    if (early_result == CUDA_SUCCESS)
        early_result = cuDevicePrimaryCtxRetain(&context, 0);
}
