/* A library that is linked to some version of cuBLAS of its own. */
#include "blas.h"

int user_create(handle *blas, CUstream stream) {
    return cublasCreate_v2(blas) || cublasSetStream_v2(*blas, stream);
}

int user_multiply(handle blas, float alpha, float *a, float *c) {
#ifdef FUTURE
    cublasFutureSetOffset(blas, (int)alpha);
#endif
    return cublasSgemm_v2(blas, 0, 0, 1, 1, 1, &alpha, a, 1, a, 1, &(float){-1}, c, 1);
}
