// The runtime tears its context down between rounds, and APEX must forget what it knew.
#include <cuda.h>

#include "case.cuh"

constexpr int COUNT = 256;

__global__ void mix(unsigned *data, unsigned factor) {
    data[threadIdx.x] = data[threadIdx.x] * factor + threadIdx.x;
}

static void show_state() {
    for (int i = 0; i < 2; i++) {
        unsigned flags = 0;
        int is_active = 0, device = -1;
        int result = cuDevicePrimaryCtxGetState(0, &flags, &is_active);
        int error = cudaGetDevice(&device);
        std::printf("state %d %u %d, device %d %d\n", result, flags, is_active, error, device);
    }
}

int main() {
    for (unsigned round = 0; round < REPEATS; round++) {
        CHECK(cudaSetDeviceFlags(round % 2 ? cudaDeviceScheduleYield : cudaDeviceScheduleSpin));
        show_state();
        unsigned *data = device_zeros<unsigned>(COUNT);
        cudaStream_t stream;
        cudaEvent_t event;
        CHECK(cudaStreamCreate(&stream));
        CHECK(cudaEventCreate(&event));
        for (unsigned i = 0; i < 1000; i++) {
            mix<<<1, COUNT, 0, stream>>>(data, 2 * (i + round) + 1);
            if (i % 200 == 0) {
                CHECK(cudaMemsetAsync(data, static_cast<int>(i), 16, stream));
                CHECK(cudaEventRecord(event, stream));
            }
        }
        show("data", data, COUNT);
        show_state();
        CHECK(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
        show_state();
        mix<<<1, COUNT, 0, stream>>>(data, 3);
        CHECK(cudaDeviceReset());
        show_state();
        CHECK(cudaFree(nullptr));
    }
}
