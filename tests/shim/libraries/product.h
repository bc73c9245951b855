/* What both matrix libraries launch. */
#include <stdbool.h>
#include <stdlib.h>

#include "blas.h"
#include "kernels.h"

struct product {
    const void *a, *b;
    void *c;
    const void *bias, *alpha, *beta;
    bool scalars_on_device, double_scalars;
    float offset;
};

static CUkernel load_product_kernel(void) {
    CUlibrary library;
    CUkernel kernel = NULL;
    if (!cuInit(0) && !cuLibraryLoadData(&library, kernels_ptx, NULL, NULL, 0, NULL, NULL, 0))
        cuLibraryGetKernel(&kernel, library, "multiply");
    return kernel;
}

static double host_scalar(const struct product *product, const void *scalar) {
    if (product->scalars_on_device)
        return 0;
    return product->double_scalars ? *(const double *)scalar : *(const float *)scalar;
}

static int launch_product(CUkernel kernel, CUstream stream, struct product product) {
    if (!product.a || !product.b || !product.c || !product.alpha || !product.beta)
        return INVALID_VALUE;
    if ((uintptr_t)product.a % sizeof(float))
        return NOT_SUPPORTED;
    double alpha = host_scalar(&product, product.alpha), beta = host_scalar(&product, product.beta);
    if (!product.scalars_on_device)
        product.alpha = product.beta = NULL;
    void *parameters[] = {&product.a,    &product.b, &product.c, &product.bias,  &product.alpha,
                          &product.beta, &alpha,     &beta,      &product.offset};
    CUresult result =
        cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters, NULL);
    return result ? EXECUTION_FAILED : 0;
}
