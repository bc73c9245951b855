/* The calls that a framework makes at every step, for test_cache_lines.py. */
#include "blas.h"
#include "gpu.h"

SCENE(steps) {
    struct gpu gpu = open_gpu(0);
    handle blas, lt;
    descriptor operation, layout;
    CUevent event;
    float *values, one = 1;
    int device, is_active;
    unsigned flags;
    OK(cuMemAllocHost((void **)&values, 1024));
    OK(cuEventCreate(&event, 0));
    OK(cublasCreate_v2(&blas));
    OK(cublasLtCreate(&lt));
    for (int round = 0; round < atoi(arguments[0]); round++) {
        OK(cudaGetDevice(&device));
        OK(cuDevicePrimaryCtxGetState(device, &flags, &is_active));
        OK(cuFuncSetAttribute(gpu.step, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 1024));
        for (int i = 0; i < 32; i++)
            OK(step(&gpu));
        OK(cuMemsetD32Async(gpu.buffer, 0, 1, gpu.stream));
        OK(cuEventRecord(event, gpu.stream));
        OK(cublasSetStream_v2(blas, gpu.stream));
        OK(cublasSetWorkspace_v2(blas, (void *)gpu.buffer, 100));
        OK(cublasSgemm_v2(blas, 0, 0, 1, 1, 1, &one, values, 1, values, 1, &one, values + 8, 1));
        OK(cublasLtMatmulDescCreate(&operation, COMPUTE_32F, REAL_32F));
        OK(cublasLtMatrixLayoutCreate(&layout, REAL_32F, 1, 1, 1));
        OK(cublasLtMatmul(lt, operation, &one, values, layout, values, layout, &one, values + 8,
                          layout, values + 8, layout, &(struct algorithm){0}, NULL, 0, gpu.stream));
        OK(cublasLtMatmulDescDestroy(operation));
        OK(cublasLtMatrixLayoutDestroy(layout));
        /* Waits without draining, which would make this thread submit. */
        while (round % 16 == 0 && COUNTER(operations_submitted) < COUNTER(operations_queued))
            usleep(100);
    }
    verify(&gpu);
}
