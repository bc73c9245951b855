// Calls made during a capture that make APEX drop its own graphs, which must not spoil it.
#include <cuda.h>

#include "case.cuh"

constexpr int COUNT = 128, LAUNCHES = 40000;

__global__ void mix(unsigned *data, unsigned factor) {
    data[threadIdx.x] = data[threadIdx.x] * factor + threadIdx.x;
}

static void retain_and_release() {
    CUcontext context;
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuDevicePrimaryCtxRelease(0));
}

int main() {
    unsigned *data = device_zeros<unsigned>(COUNT);
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    for (int round = 0; round < REPEATS; round++) {
        for (int i = 0; i < LAUNCHES; i++)
            mix<<<1, COUNT, 0, stream>>>(data, 2 * i + 1);
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        mix<<<1, COUNT, 0, stream>>>(data, 3);
        retain_and_release();
        mix<<<1, COUNT, 0, stream>>>(data, 5);
        CHECK(cudaStreamEndCapture(stream, &graph));
        CHECK(cudaGraphInstantiate(&executable, graph));
        CHECK(cudaGraphLaunch(executable, stream));
        show("data", data, COUNT);
    }
}
