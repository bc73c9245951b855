/* The stand-ins for cuBLAS, cuBLASLt and the runtime. They have the real functions' names and
 * arguments, but multiply 1 x 1 matrices only. Settings that would change a real result's last
 * bits are added to the result, so that one applied out of order shows. */
#ifndef BLAS_H
#define BLAS_H

#include <cuda.h>

enum { NOT_INITIALIZED = 1, INVALID_VALUE = 7, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum { REAL_32F = 0, REAL_64F = 1, COMPUTE_32F = 68, COMPUTE_64F = 70 };
enum { POINTERS_ON_HOST, POINTERS_ON_DEVICE };
enum { MATMUL_POINTER_MODE = 2, MATMUL_TRANSPOSE_A = 3, MATMUL_BIAS = 8, LAYOUT_STRIDE = 4 };
/* With this as its first operation, a product also copies its result to the host and waits. */
enum { OPERATION_THAT_WAITS = 2 };
/* With this, it takes two kernels, and the first leaves its result in the workspace. */
enum { OPERATION_THAT_SPLITS = 3 };
/* With this, it first asks whether an event of its own is complete. */
enum { OPERATION_THAT_ASKS = 4 };
/* With this, it frees the default workspace, if there is one. */
enum { OPERATION_THAT_FREES = 5 };
enum { MATMUL_EPILOGUE = 7, LAYOUT_BATCH_MODE = 8, LAST_ATTRIBUTE = 38 };

typedef struct handle *handle;
typedef struct descriptor *descriptor;

struct algorithm {
    uint64_t data[8];
};

struct heuristic {
    struct algorithm algorithm;
    size_t workspace;
    int state;
    float waves;
    int reserved[4];
};

int cublasCreate_v2(handle *);
int cublasDestroy_v2(handle);
int cublasSetStream_v2(handle, CUstream);
int cublasGetStream_v2(handle, CUstream *);
int cublasSetWorkspace_v2(handle, void *, size_t);
int cublasSetMathMode(handle, int);
int cublasGetMathMode(handle, int *);
int cublasSetPointerMode_v2(handle, int);
int cublasGetPointerMode_v2(handle, int *);
int cublasSetLoggerCallback(void *);
int cublasSgemm_v2(handle, int, int, int m, int n, int k, const float *alpha, const float *a,
                   int lda, const float *b, int ldb, const float *beta, float *c, int ldc);
int cublasGemmEx(handle, int, int, int m, int n, int k, const void *alpha, const void *a, int,
                 int lda, const void *b, int, int ldb, const void *beta, void *c, int, int ldc,
                 int compute_type, int algorithm);
int cublasSscal_v2(handle, int n, const float *alpha, float *x, int stride);
/* No release of cuBLAS has this one. */
int cublasFutureSetOffset(handle, int);

int cublasLtCreate(handle *);
int cublasLtDestroy(handle);
int cublasLtMatmulDescCreate(descriptor *, int compute_type, int scale_type);
int cublasLtMatrixLayoutCreate(descriptor *, int type, uint64_t rows, uint64_t columns,
                               int64_t stride);
int cublasLtMatmulPreferenceCreate(descriptor *);
int cublasLtMatmulDescSetAttribute(descriptor, int attribute, const void *, size_t);
int cublasLtMatrixLayoutSetAttribute(descriptor, int attribute, const void *, size_t);
int cublasLtMatmulDescDestroy(descriptor);
int cublasLtMatrixLayoutDestroy(descriptor);
int cublasLtMatmulPreferenceDestroy(descriptor);
int cublasLtMatmulAlgoGetHeuristic(handle, descriptor operation, descriptor a, descriptor b,
                                   descriptor c, descriptor d, descriptor preference, int wanted,
                                   struct heuristic *, int *found);
int cublasLtMatmul(handle, descriptor operation, const void *alpha, const void *a, descriptor,
                   const void *b, descriptor, const void *beta, const void *c, descriptor, void *d,
                   descriptor, const struct algorithm *, void *workspace, size_t, CUstream);

int cudaSetDevice(int);
int cudaGetDevice(int *);
extern _Atomic int runtime_calls;

#endif
