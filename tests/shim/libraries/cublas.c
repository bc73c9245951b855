/* Stands in for one major version of cuBLAS, which refuses another version's handles. */
#include "product.h"

struct handle {
    int major;
    CUkernel kernel;
    CUstream stream;
    CUevent event;
    size_t workspace;
    void *given_workspace;
    CUdeviceptr default_workspace;
    int math_mode, pointer_mode, offset;
};

int cublasCreate_v2(handle *result) {
    *result = malloc(sizeof **result);
    **result = (struct handle){.major = MAJOR, .kernel = load_product_kernel()};
    return 0;
}

int cublasDestroy_v2(handle blas) {
    *blas = (struct handle){};
    free(blas);
    return 0;
}

int cublasSetStream_v2(handle blas, CUstream stream) {
    blas->stream = stream;
    blas->workspace = 0;
    blas->given_workspace = NULL;
    return 0;
}

int cublasGetStream_v2(handle blas, CUstream *stream) {
    *stream = blas->stream;
    return 0;
}

int cublasSetWorkspace_v2(handle blas, void *workspace, size_t size) {
    if ((uintptr_t)workspace % 256)
        return INVALID_VALUE;
    blas->workspace = size;
    blas->given_workspace = workspace;
    return 0;
}

int cublasSetMathMode(handle blas, int mode) {
    if (mode < 0 || mode > 4)
        return INVALID_VALUE;
    blas->math_mode = mode;
    return 0;
}

int cublasGetMathMode(handle blas, int *mode) {
    *mode = blas->math_mode;
    return 0;
}

int cublasSetPointerMode_v2(handle blas, int mode) {
    blas->pointer_mode = mode;
    return 0;
}

int cublasGetPointerMode_v2(handle blas, int *mode) {
    *mode = blas->pointer_mode;
    return 0;
}

int cublasSetLoggerCallback(void *callback __attribute__((unused))) { return 0; }

int cublasFutureSetOffset(handle blas, int offset) {
    blas->offset = offset;
    return 0;
}

/* The default workspace is allocated by the first call that needs it, and cleared by each. */
static void *product_in_workspace(handle blas, const void *a, const void *b) {
    if (!blas->given_workspace && !blas->default_workspace)
        cuMemAlloc(&blas->default_workspace, sizeof(float));
    if (!blas->given_workspace)
        cuMemsetD32Async(blas->default_workspace, 0, 1, blas->stream);
    void *workspace = blas->given_workspace ?: (void *)blas->default_workspace;
    launch_product(blas->kernel, blas->stream,
                   (struct product){a, b, workspace, .alpha = &(float){1}, .beta = &(float){0}});
    return workspace;
}

int cublasGemmEx(handle blas, int operation_a, int operation_b, int m, int n, int k,
                 const void *alpha, const void *a, int type_a, int lda, const void *b, int type_b,
                 int ldb, const void *beta, void *c, int type_c, int ldc, int compute_type,
                 int algorithm) {
    if (!blas || blas->major != MAJOR)
        return NOT_INITIALIZED;
    if (m < 0 || n < 0 || k < 0 || lda < m || ldb < k || ldc < m)
        return INVALID_VALUE;
    if (m * n * k != 1 || operation_b || type_a || type_b || type_c || algorithm != -1)
        return NOT_SUPPORTED;
    if (operation_a == OPERATION_THAT_ASKS &&
        ((!blas->event && cuEventCreate(&blas->event, 0)) || cuEventQuery(blas->event)))
        return EXECUTION_FAILED;
    if (operation_a == OPERATION_THAT_FREES && blas->default_workspace) {
        cuMemFree(blas->default_workspace);
        blas->default_workspace = 0;
    }
    if (operation_a == OPERATION_THAT_SPLITS)
        a = product_in_workspace(blas, a, b);
    float offset = (float)(blas->math_mode + blas->offset + (int)blas->workspace);
    int status = launch_product(blas->kernel, blas->stream,
                                (struct product){a, b, c, NULL, alpha, beta, blas->pointer_mode,
                                                 compute_type == COMPUTE_64F, offset});
    if (status == 0 && operation_a == OPERATION_THAT_WAITS)
        cuMemcpyDtoHAsync(&offset, (CUdeviceptr)c, sizeof offset, blas->stream);
    return status;
}

int cublasSgemm_v2(handle blas, int operation_a, int operation_b, int m, int n, int k,
                   const float *alpha, const float *a, int lda, const float *b, int ldb,
                   const float *beta, float *c, int ldc) {
    return cublasGemmEx(blas, operation_a, operation_b, m, n, k, alpha, a, REAL_32F, lda, b,
                        REAL_32F, ldb, beta, c, REAL_32F, ldc, COMPUTE_32F, -1);
}

int cublasSscal_v2(handle blas, int n, const float *alpha, float *x, int stride) {
    if (n != 1 || stride != 1)
        return NOT_SUPPORTED;
    return launch_product(blas->kernel, blas->stream,
                          (struct product){x, x, x, .alpha = &(float){0}, .beta = alpha});
}
