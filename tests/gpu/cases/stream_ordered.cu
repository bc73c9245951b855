// Bursts of stream-ordered allocations, between launches that use them.
#include "case.cuh"

constexpr int COUNT = 128, ROUNDS = 2000, BURST = 40;

__global__ void mix(unsigned *to, const unsigned *from, unsigned factor) {
    to[threadIdx.x] = from[threadIdx.x] * factor + threadIdx.x;
}

int main() {
    unsigned *data = device_zeros<unsigned>(COUNT), *temporary;
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < BURST; i++) {
            CHECK(cudaMallocAsync(&temporary, 512 * (1 + i % 3), stream));
            CHECK(cudaFreeAsync(temporary, stream));
        }
        CHECK(cudaMallocAsync(&temporary, COUNT * sizeof *data, stream));
        mix<<<1, COUNT, 0, stream>>>(temporary, data, 2 * round + 1);
        mix<<<1, COUNT, 0, stream>>>(data, temporary, 3);
        CHECK(cudaFreeAsync(temporary, stream));
    }
    show("data", data, COUNT);
}
