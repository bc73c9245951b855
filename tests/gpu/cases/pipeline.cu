// Kernels whose order matters, around every kind of call that must wait for them.
#include <atomic>
#include <chrono>
#include <thread>

#include "case.cuh"

constexpr int BLOCKS = 4, THREADS = 256, COUNT = BLOCKS * THREADS;

struct Recipe {
    char tag;
    unsigned terms[300];
};

__constant__ unsigned offset;
static std::atomic<int> launches;

__global__ void mix(unsigned *data, Recipe recipe) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    data[index] = data[index] * 31 + recipe.terms[index % 300] + recipe.tag + offset + index;
}

__global__ void publish(volatile unsigned *flag, const unsigned *data) { *flag = data[7] | 1; }

static void backlog(unsigned *data, cudaStream_t stream) {
    Recipe recipe = {};
    for (int step = 0; step < 6; step++, launches++) {
        recipe.tag = static_cast<char>(step);
        recipe.terms[299 - step] = step + 1;
        mix<<<BLOCKS, THREADS, 0, stream>>>(data, recipe);
    }
    CHECK(cudaGetLastError());
}

static void copies_and_symbols(unsigned *data, unsigned repeat) {
    backlog(data, 0);
    CHECK(cudaMemcpyToSymbol(offset, &repeat, sizeof repeat));
    backlog(data, 0);
    CHECK(cudaMemsetAsync(data + 8, repeat, 64));
    CHECK(cudaMemcpyAsync(data + 512, data, 256, cudaMemcpyDeviceToDevice));
    unsigned *scratch = device_zeros<unsigned>(COUNT);
    backlog(scratch, 0);
    CHECK(cudaMemcpyAsync(data + 256, scratch, 128, cudaMemcpyDeviceToDevice));
    CHECK(cudaFree(scratch));
    show("copies", data, COUNT);
}

static void streams_and_events(unsigned *data) {
    cudaStream_t side;
    cudaEvent_t event;
    CHECK(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
    CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    backlog(data, 0);
    CHECK(cudaEventRecord(event, 0));
    CHECK(cudaStreamWaitEvent(side, event));
    backlog(data, side);
    CHECK(cudaEventRecord(event, side));
    CHECK(cudaStreamWaitEvent(0, event));
    CHECK(cudaEventDestroy(event));
    CHECK(cudaStreamDestroy(side));
    backlog(data, 0);
    show("streams", data, COUNT);
}

static void host_function_and_polling(unsigned *data, unsigned *mapped) {
    volatile unsigned *flag = mapped;
    *flag = 0;
    backlog(data, 0);
    publish<<<1, 1>>>(mapped, data);
    auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    while (*flag == 0)
        CHECK(std::chrono::steady_clock::now() > deadline);
    std::printf("polled %u\n", *flag);

    backlog(data, 0);
    publish<<<1, 1>>>(mapped, data);
    launches += 2;
    auto report = [](void *seen) { std::printf("called %u\n", *static_cast<unsigned *>(seen)); };
    CHECK(cudaLaunchHostFunc(0, report, mapped));
    CHECK(cudaStreamSynchronize(0));
}

static void threads() {
    unsigned *data = device_zeros<unsigned>(3 * COUNT);
    std::vector<std::thread> workers;
    for (int index = 0; index < 3; index++)
        workers.emplace_back([own = data + index * COUNT] {
            for (int repeat = 0; repeat < REPEATS; repeat++)
                backlog(own, 0);
            CHECK(cudaStreamSynchronize(0));
        });
    for (std::thread &worker : workers)
        worker.join();
    show("threads", data, 3 * COUNT);
}

int main() {
    unsigned *data = device_zeros<unsigned>(COUNT), *mapped = nullptr;
    CHECK(cudaHostAlloc(&mapped, sizeof *mapped, cudaHostAllocMapped));
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        copies_and_symbols(data, repeat);
        streams_and_events(data);
        host_function_and_polling(data, mapped);
    }
    threads();
    // The program ends with work still queued.
    backlog(data, 0);
    std::printf("# launches=%d\n", launches.load());
}
