// Long runs of tiny kernels, which APEX submits as graphs.
#include "case.cuh"

constexpr int COUNT = 1024, STEPS = 400;
// Bounded, so that a launch held back is a wrong answer and never a hang.
constexpr long long PATIENCE_CYCLES = 6000000000LL;

struct Terms {
    unsigned values[37];
    char odd;
};

__global__ void mix(unsigned *data, unsigned factor) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    data[i] = data[i] * factor + i;
}

__global__ void add_terms(unsigned *data, Terms terms, short shift) {
    extern __shared__ unsigned staged[];
    staged[threadIdx.x] = data[blockIdx.x * blockDim.x + threadIdx.x];
    __syncthreads();
    data[blockIdx.x * blockDim.x + threadIdx.x] =
        staged[blockDim.x - 1 - threadIdx.x] + terms.values[threadIdx.x % 37] + terms.odd + shift;
}

__global__ void nothing() {}

__global__ void wait_for(volatile unsigned *flag, unsigned *was_seen) {
    for (long long start = clock64(); !*flag && clock64() - start < PATIENCE_CYCLES;) {
    }
    *was_seen = *flag;
}

__global__ void raise_flag(unsigned *flag) { *flag = 1; }

static void run_steps(unsigned *data, cudaStream_t stream, int period, int steps) {
    for (int step = 0; step < steps; step++) {
        Terms terms = {};
        terms.values[step % 37] = step;
        terms.odd = static_cast<char>(step);
        for (int i = 0; i < period; i++) {
            int blocks = 1 + (step + i) % (COUNT / 128);
            if (i % 7 == 3)
                add_terms<<<blocks, 128, 512, stream>>>(data, terms, static_cast<short>(i));
            else if (i % 11 == 5)
                nothing<<<1, 1, 0, stream>>>();
            else
                mix<<<blocks, 128, 0, stream>>>(data, 2 * (step + i) + 1);
        }
    }
    CHECK(cudaGetLastError());
}

int main() {
    unsigned *data = device_zeros<unsigned>(COUNT), *flags = device_zeros<unsigned>(3);
    cudaStream_t side, waiter;
    CHECK(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
    CHECK(cudaStreamCreateWithFlags(&waiter, cudaStreamNonBlocking));

    // The process's first graphs are built beside a kernel that waits for later work. Every
    // kernel is loaded before, since loading one waits for the whole device.
    run_steps(data, side, 41, 1);
    raise_flag<<<1, 1, 0, side>>>(flags + 2);
    CHECK(cudaDeviceSynchronize());
    wait_for<<<1, 1, 0, waiter>>>(flags, flags + 1);
    run_steps(data, side, 41, STEPS);
    raise_flag<<<1, 1, 0, side>>>(flags);
    CHECK(cudaDeviceSynchronize());
    show("flags", flags, 3);

    for (int period : {1, 41, 300}) {
        run_steps(data, nullptr, period, period == 1 ? 20 * STEPS : STEPS);
        show("data", data, COUNT);
    }
}
