/* Stands in for cuBLASLt. A destroyed descriptor is wiped, so using one late shows. */
#include <string.h>

#include "product.h"

struct handle {
    CUkernel kernel;
};

struct descriptor {
    bool is_live;
    uint64_t attributes[LAST_ATTRIBUTE + 1];
};

int cublasLtCreate(handle *result) {
    *result = malloc(sizeof **result);
    (*result)->kernel = load_product_kernel();
    return 0;
}

int cublasLtDestroy(handle blas) {
    blas->kernel = NULL;
    free(blas);
    return 0;
}

static int create(descriptor *result) {
    *result = calloc(1, sizeof **result);
    (*result)->is_live = true;
    return 0;
}

static int set(descriptor object, int attribute, const void *value, size_t size) {
    if (attribute < 0 || attribute > LAST_ATTRIBUTE || size > sizeof(uint64_t))
        return INVALID_VALUE;
    memcpy(&object->attributes[attribute], value, size);
    return 0;
}

static int destroy(descriptor object) {
    explicit_bzero(object, sizeof *object);
    free(object);
    return 0;
}

int cublasLtMatmulDescCreate(descriptor *result, int compute_type, int scale_type) {
    return compute_type == COMPUTE_32F && scale_type == REAL_32F ? create(result) : NOT_SUPPORTED;
}

int cublasLtMatrixLayoutCreate(descriptor *result, int type, uint64_t rows, uint64_t columns,
                               int64_t stride) {
    if (type != REAL_32F || rows * columns != 1)
        return NOT_SUPPORTED;
    create(result);
    return set(*result, LAYOUT_STRIDE, &stride, sizeof stride);
}

int cublasLtMatmulPreferenceCreate(descriptor *result) { return create(result); }

int cublasLtMatmulDescSetAttribute(descriptor object, int attribute, const void *value,
                                   size_t size) {
    return set(object, attribute, value, size);
}

int cublasLtMatrixLayoutSetAttribute(descriptor object, int attribute, const void *value,
                                     size_t size) {
    return set(object, attribute, value, size);
}

int cublasLtMatmulDescDestroy(descriptor object) { return destroy(object); }
int cublasLtMatrixLayoutDestroy(descriptor object) { return destroy(object); }
int cublasLtMatmulPreferenceDestroy(descriptor object) { return destroy(object); }

static bool are_valid(descriptor a, descriptor b, descriptor c, descriptor d) {
    descriptor layouts[] = {a, b, c, d};
    for (int i = 0; i < 4; i++)
        if (!layouts[i] || !layouts[i]->is_live || !layouts[i]->attributes[LAYOUT_STRIDE])
            return false;
    return true;
}

int cublasLtMatmulAlgoGetHeuristic(handle blas, descriptor operation, descriptor a, descriptor b,
                                   descriptor c, descriptor d, descriptor preference, int wanted,
                                   struct heuristic *result, int *found) {
    if (!blas || !preference || wanted < 1 || !are_valid(a, b, c, d))
        return INVALID_VALUE;
    *result =
        (struct heuristic){.algorithm.data[7] = a->attributes[LAYOUT_STRIDE] +
                                                10 * operation->attributes[MATMUL_TRANSPOSE_A]};
    *found = 1;
    return 0;
}

int cublasLtMatmul(handle blas, descriptor operation, const void *alpha, const void *a,
                   descriptor layout_a, const void *b, descriptor layout_b, const void *beta,
                   const void *c, descriptor layout_c, void *d, descriptor layout_d,
                   const struct algorithm *algorithm, void *workspace, size_t size,
                   CUstream stream) {
    if (!operation->is_live || !are_valid(layout_a, layout_b, layout_c, layout_d) ||
        (size && !workspace))
        return INVALID_VALUE;
    if (c != d && !size)
        return NOT_SUPPORTED;
    const uint64_t *attributes = operation->attributes;
    uint64_t offset = attributes[MATMUL_TRANSPOSE_A] + (algorithm ? algorithm->data[7] : 0);
    return launch_product(blas->kernel, stream,
                          (struct product){a, b, d, (void *)attributes[MATMUL_BIAS], alpha, beta,
                                           attributes[MATMUL_POINTER_MODE], false, (float)offset});
}
