// Scalars, handles and descriptors that change or die while their calls are still queued.
#include <cublasLt.h>
#include <cublas_v2.h>

#include "case.cuh"

constexpr int SIDE = 64, COUNT = SIDE * SIDE;
constexpr size_t WORKSPACE_BYTES = 4 << 20;

static float *left, *right, *result;

__global__ void fill(float *data, int seed) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    data[index] = __sinf(index * 0.37F + seed) / 8;
}

static void refill(int seed, cudaStream_t stream = 0) {
    fill<<<SIDE, SIDE, 0, stream>>>(left, seed);
    fill<<<SIDE, SIDE, 0, stream>>>(right, seed + 100);
}

static cublasStatus_t multiply(cublasHandle_t handle, const float *scalars, int stride = SIDE) {
    return cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_T, SIDE, SIDE, SIDE, scalars, left, stride,
                       right, SIDE, scalars + 1, result, SIDE);
}

static void handle_state() {
    cublasHandle_t handle;
    cudaStream_t side;
    CHECK(cublasCreate(&handle));
    CHECK(cudaStreamCreate(&side));
    float scalars[2];
    for (int repeat = 0; repeat < 2 * REPEATS; repeat++) {
        cudaStream_t stream = repeat < REPEATS ? side : 0, current = nullptr;
        CHECK(cublasSetStream(handle, stream));
        for (cublasMath_t mode : {CUBLAS_TF32_TENSOR_OP_MATH, CUBLAS_DEFAULT_MATH}) {
            refill(repeat + mode, stream);
            CHECK(cublasSetMathMode(handle, mode));
            scalars[0] = 1.5F + repeat, scalars[1] = 0.5F;
            CHECK(multiply(handle, scalars));
            scalars[0] = scalars[1] = 1e30F;
        }
        CHECK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
        CHECK(multiply(handle, right + 4));
        CHECK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST));

        scalars[0] = scalars[1] = 0.75F;
        CHECK(multiply(handle, scalars));
        CHECK(cublasGetStream(handle, &current));
        CHECK(current != stream);
        // Another function on the same handle, whose answer comes back to the host.
        float sum = 0;
        CHECK(cublasSasum(handle, COUNT, result, 1, &sum));
        CHECK(multiply(handle, scalars));
        std::printf("sum %a\n", sum);
        std::printf("bad stride %d\n", multiply(handle, scalars, SIDE - 1));
        CHECK(multiply(handle, scalars));
    }
    CHECK(cublasDestroy(handle));
    show("handle", result, COUNT);
}

template <typename Value>
static void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, Value value) {
    CHECK(cublasLtMatmulDescSetAttribute(operation, name, &value, sizeof value));
}

static void descriptors() {
    cublasLtHandle_t handle;
    CHECK(cublasLtCreate(&handle));
    char *workspace = device_zeros<char>(WORKSPACE_BYTES);
    for (int repeat = 0; repeat < 2 * REPEATS; repeat++) {
        cublasLtMatmulDesc_t operation;
        cublasLtMatrixLayout_t layout;
        CHECK(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
        CHECK(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, SIDE, SIDE, SIDE));
        auto multiply_add = [&](float alpha, float beta) {
            return cublasLtMatmul(handle, operation, &alpha, left, layout, right, layout, &beta,
                                  result, layout, result, layout, nullptr, workspace,
                                  WORKSPACE_BYTES, 0);
        };
        refill(repeat);
        CHECK(multiply_add(1.5F + repeat, 0.5F));
        set(operation, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
        CHECK(multiply_add(0.25F, 0.75F));
        set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
        for (int row = 0; row < 2; row++) {
            set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, left + SIDE * (repeat + row));
            CHECK(multiply_add(0.5F, 0.75F));
        }
        int64_t too_short = SIDE / 2;
        CHECK(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_LD, &too_short,
                                               sizeof too_short));
        std::printf("bad layout %d\n", multiply_add(0.5F, 0.75F));
        CHECK(cublasLtMatrixLayoutDestroy(layout));
        CHECK(cublasLtMatmulDescDestroy(operation));
    }
    CHECK(cublasLtDestroy(handle));
    show("descriptors", result, COUNT);
}

int main() {
    left = device_zeros<float>(COUNT);
    right = device_zeros<float>(COUNT);
    result = device_zeros<float>(COUNT);
    handle_state();
    descriptors();
}
