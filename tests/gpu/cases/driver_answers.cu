// What a program can ask the driver besides its results. The argument names the question.
#include <cuda.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <thread>

#include "case.cuh"

// Bounded, so that a call held back is a wrong answer and never a hang.
constexpr long long PATIENCE_CYCLES = 6000000000LL;

__global__ void count(unsigned *total, int step) { *total += step; }

__global__ void note_grid(unsigned long long *id) {
#ifdef READS_GRID_ID
    asm volatile("mov.u64 %0, %%gridid;" : "=l"(*id));
#else
    *id = reinterpret_cast<uintptr_t>(id);
#endif
}

__global__ void wait_for(volatile int *flags) {
    for (long long start = clock64(); !flags[0] && clock64() - start < PATIENCE_CYCLES;) {
    }
    flags[1] = flags[0];
}

static void launch_many(unsigned *total, int launches, int threads, cudaStream_t stream = nullptr) {
    for (int i = 0; i < launches; i++)
        count<<<1, threads, 0, stream>>>(total, i);
}

static void grid_ids() {
    std::vector<unsigned long long> seen(600000);
    auto *ids = device_zeros<unsigned long long>(seen.size());
    for (size_t i = 0; i < seen.size(); i++)
        note_grid<<<1, 1>>>(ids + i);
    CHECK(cudaMemcpy(seen.data(), ids, seen.size() * sizeof *ids, cudaMemcpyDeviceToHost));
    std::sort(seen.begin(), seen.end());
    std::printf("distinct %td\n", std::unique(seen.begin(), seen.end()) - seen.begin());
}

static size_t free_bytes() {
    size_t bytes, total;
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemGetInfo(&bytes, &total));
    return bytes;
}

static void free_memory() {
    unsigned *total = device_zeros<unsigned>(1);
    launch_many(total, 1, 1);
    size_t before = free_bytes();
    for (size_t bytes : {512, 700000, 1048577, 5000000}) {
        for (int round = 0; round < 10; round++) {
            void *blocks[3];
            for (void *&block : blocks)
                CHECK(cudaMalloc(&block, bytes));
            for (void *block : blocks)
                CHECK(cudaFree(block));
        }
        std::printf("after blocks of %zu: %td\n", bytes, before - free_bytes());
    }
    for (int threads = 1; threads <= 48; threads++)
        launch_many(total, 10000, threads);
    std::printf("after launches: %td\n", before - free_bytes());
}

static void print_message(void *, CUlogLevel, char *message, size_t length) {
    std::printf("heard %.*s\n", static_cast<int>(length), message);
}

// Without each line's time and thread.
static void print_log(const char *text) {
    for (const char *end; (end = std::strchr(text, '\n')); text = end + 1) {
        const char *message = std::strstr(text, "[CUDA]");
        std::printf("  %.*s\n", static_cast<int>(end - message), message);
    }
    std::printf("rest '%s'\n", text);
}

static void print_dump(CUlogIterator *from) {
    static char text[25600];
    size_t size = sizeof text;
    CHECK(cuLogsDumpToMemory(from, text, &size, 0));
    std::printf("dump of %zu bytes\n", size);
    print_log(std::string(text, size).c_str());
}

static void driver_log() {
    CUlogIterator middle;
    CUdevice device;
    CHECK(cuLogsRegisterCallback(print_message, nullptr, nullptr));
    unsigned *total = device_zeros<unsigned>(1), on_host = 0;
    CHECK(cuDeviceGet(&device, 99) != CUDA_ERROR_INVALID_DEVICE);
    CHECK(cuLogsCurrent(&middle, 0));
    launch_many(total, 100000, 1);
    CHECK(cudaMemcpyAsync(total, &on_host, sizeof on_host, cudaMemcpyDefault));
    CHECK(cuDeviceGet(&device, -1) != CUDA_ERROR_INVALID_DEVICE);
    print_dump(nullptr);
    print_dump(&middle);
    print_dump(&middle);
}

// As a communication library's proxy thread does, while the queue is full behind its kernel.
static void mapping() {
    const size_t bytes = 2 << 20;
    const CUmemAllocationProp where = {
        CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    const CUmemAccessDesc access = {where.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    unsigned *total = device_zeros<unsigned>(1);
    int *flags;
    cudaStream_t stream;
    CUmemGenericAllocationHandle memory;
    CUdeviceptr address;
    CHECK(cudaHostAlloc(&flags, 2 * sizeof *flags, cudaHostAllocMapped));
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cuMemAddressReserve(&address, bytes, 0, 0, 0));
    CHECK(cuMemCreate(&memory, bytes, &where, 0));
    CHECK(cuMemMap(address, bytes, 0, memory, 0));
    flags[0] = 1;
    wait_for<<<1, 1, 0, stream>>>(flags);
    launch_many(total, 1000, 1, stream);
    CHECK(cudaDeviceSynchronize());
    flags[0] = 0;
    std::thread proxy([&] {
        CHECK(cudaSetDevice(0));
        std::this_thread::sleep_for(std::chrono::milliseconds(500));
        CHECK(cuMemSetAccess(address, bytes, &access, 1));
        CHECK(cuMemUnmap(address, bytes));
        *static_cast<volatile int *>(flags) = 1;
    });
    wait_for<<<1, 1, 0, stream>>>(flags);
    launch_many(total, 500000, 1, stream);
    CHECK(cudaDeviceSynchronize());
    proxy.join();
    std::printf("the kernel saw the flag: %d\n", flags[1]);
}

int main(int, char **words) {
    const std::string question = words[1];
    if (question == "grid_ids")
        grid_ids();
    else if (question == "free_memory")
        free_memory();
    else if (question == "driver_log")
        driver_log();
    else
        mapping();
}
