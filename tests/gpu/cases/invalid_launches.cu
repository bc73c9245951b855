// Launches that the driver refuses, among valid ones of the same kernel.
#include "case.cuh"

constexpr int LARGE_SHARED = 60 << 10;

__global__ void __launch_bounds__(256) step(unsigned *value) {
    if (threadIdx.x + blockIdx.x == 0)
        *value = *value * 31 + 1;
}

static void attempt(const char *name, unsigned *value, dim3 grid, dim3 block, int shared = 0) {
    for (int valid = 0; valid < 3; valid++)
        step<<<1, 32>>>(value);
    CHECK(cudaGetLastError());
    step<<<grid, block, shared>>>(value);
    std::printf("%s %s\n", name, cudaGetErrorName(cudaGetLastError()));
}

static void allow_shared(int bytes) {
    CHECK(cudaFuncSetAttribute(step, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
}

int main() {
    unsigned *value = device_zeros<unsigned>(1);
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        attempt("empty grid", value, 0, 32);
        attempt("tall grid", value, dim3(1, 70000), 32);
        attempt("wide grid", value, 1U << 31, 32);
        attempt("huge block", value, 1, 2048);
        attempt("past the launch bounds", value, 1, 512);
        attempt("shared memory not allowed", value, 1, 32, LARGE_SHARED);
        allow_shared(LARGE_SHARED);
        attempt("shared memory allowed", value, 1, 32, LARGE_SHARED);
        attempt("shared memory allowed", value, 1, 32, LARGE_SHARED);
        allow_shared(1024);
        attempt("shared memory withdrawn", value, 1, 32, LARGE_SHARED);

        std::printf("null memset %s\n", cudaGetErrorName(cudaMemsetAsync(nullptr, 0, 4)));
        cudaGetLastError();
    }
    show("value", value, 1);
}
