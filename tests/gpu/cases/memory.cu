// The driver's allocation contract, printed. The argument names the case.
#include <cuda.h>
#include <unistd.h>

#include <string>

#include "case.cuh"

constexpr size_t MB = 1 << 20;

#define SHOW(call) std::printf("%s: %d\n", #call, static_cast<int>(call))

__global__ void mix(uint32_t *words, size_t count, uint32_t salt) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        words[i] = words[i] * 31 + (i % 3 ? salt : 0);
}

// Ends by itself, after some tens of milliseconds.
__global__ void linger(volatile int *done) {
    for (long long start = clock64(); clock64() - start < 50000000;)
        continue;
    *done = 1;
}

static CUdeviceptr allocate(size_t bytes) {
    CUdeviceptr address;
    CHECK(cuMemAlloc(&address, bytes));
    return address;
}

// The pool holds a block of a size that has come back before.
static CUdeviceptr familiar(size_t bytes) {
    CHECK(cuMemFree(allocate(bytes)));
    return allocate(bytes);
}

static size_t free_bytes() {
    size_t available, total;
    CHECK(cudaMemGetInfo(&available, &total));
    return available;
}

static void use_after_free(size_t bytes) {
    CUdeviceptr live = allocate(2 * bytes), freed = familiar(bytes), base;
    uint32_t word = 0;
    CUipcMemHandle handle;
    CUDA_MEMCPY2D rows = {};
    rows.srcMemoryType = rows.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    rows.srcDevice = freed, rows.dstDevice = live;
    rows.srcPitch = rows.dstPitch = rows.WidthInBytes = 512, rows.Height = 2;
    SHOW(cuMemcpy2D(&rows));
    SHOW(cuMemFree(freed + 512));
    SHOW(cuMemFree(freed));
    SHOW(cuMemFree(freed));
    SHOW(cuMemFree(freed + 512));
    SHOW(cuMemFreeAsync(freed, nullptr));
    SHOW(cuMemsetD8(freed + 512, 0, 4));
    SHOW(cuMemsetD32Async(freed, 0, 1, nullptr));
    SHOW(cuMemcpyHtoD(freed, &word, 4));
    SHOW(cuMemcpyDtoH(&word, freed, 4));
    SHOW(cuMemcpyDtoDAsync(live, freed, 4, nullptr));
    SHOW(cuMemcpy2D(&rows));
    SHOW(cuMemGetAddressRange(&base, nullptr, freed));
    SHOW(cuPointerGetAttribute(&word, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, freed));
    SHOW(cuIpcGetMemHandle(&handle, freed));
    SHOW(cudaFree(reinterpret_cast<void *>(freed)));
    SHOW(cudaMemset(reinterpret_cast<void *>(freed), 0, 4));
    cudaPointerAttributes attributes = {};
    SHOW(cudaPointerGetAttributes(&attributes, reinterpret_cast<void *>(freed)));
    SHOW(attributes.type);
    SHOW(cuMemAlloc(&base, 0));
    SHOW(cuMemAlloc(nullptr, bytes));
}

static void free_waits(size_t bytes) {
    int *done;
    cudaStream_t stream;
    CHECK(cudaHostAlloc(&done, sizeof *done, cudaHostAllocMapped));
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (int i = 0; i < REPEATS; i++) {
        CUdeviceptr address = allocate(bytes);
        CHECK(cudaDeviceSynchronize());
        *done = 0;
        linger<<<1, 1, 0, stream>>>(done);
        CHECK(cuMemFree(address));
        std::printf("a free of %zu bytes waited: %d\n", bytes, *done);
    }
}

static void identities() {
    unsigned long long first, second;
    CUdeviceptr address = familiar(3 * MB);
    CHECK(cuPointerGetAttribute(&first, CU_POINTER_ATTRIBUTE_BUFFER_ID, address + 8));
    CHECK(cuMemFree(address));
    CHECK(cuPointerGetAttribute(&second, CU_POINTER_ATTRIBUTE_BUFFER_ID, allocate(3 * MB)));
    SHOW(first == second);
}

static void temporaries(size_t bytes) {
    size_t count = bytes / sizeof(uint32_t), pitch;
    uint32_t *result = device_zeros<uint32_t>(count), *temporary;
    for (uint32_t i = 0; i < 20; i++) {
        CHECK(i % 3 ? cudaMalloc(&temporary, bytes)
                    : cudaMallocPitch(&temporary, &pitch, 1000, bytes / 1024));
        CHECK(cudaMemcpyAsync(temporary, result, bytes, cudaMemcpyDeviceToDevice));
        mix<<<(count + 255) / 256, 256>>>(temporary, count, i);
        CHECK(cudaMemcpyAsync(result, temporary, bytes, cudaMemcpyDeviceToDevice));
        CHECK(cudaFree(temporary));
    }
    show("temporaries", result, count);
}

static void contract() {
    for (size_t bytes : {size_t{4096}, 8 * MB}) {
        use_after_free(bytes);
        free_waits(bytes);
    }
    identities();
    for (int i = 0; i < 2; i++) {
        temporaries(4 * MB);
        CHECK(cudaDeviceReset());
    }
}

static void large_temporaries() {
    for (int i = 0; i < 2; i++) {
        temporaries(17 * MB);
        free_waits(17 * MB + i);
        CHECK(cudaDeviceReset());
    }
}

static void giving_back() {
    mix<<<1, 1>>>(nullptr, 0, 0);
    CHECK(cudaDeviceSynchronize());
    size_t before = free_bytes();
    CHECK(cuMemFree(familiar(512 * MB)));
    SHOW(before - free_bytes() < 16 * MB || free_bytes() > before);
    CUdeviceptr nearly_all;
    SHOW(cuMemAlloc(&nearly_all, before - 128 * MB));
    CHECK(cuMemFree(nearly_all));
    usleep(300000);
    CHECK(cuMemFree(familiar(512 * MB)));
    // With work since the last wait, only the timer's own proof can show that the GPU is idle.
    mix<<<1, 1>>>(nullptr, 0, 0);
    std::fflush(stdout);
    if (std::getenv("APEX_RUN"))
        sleep(2);
}

int main(int, char **words) {
    CHECK(cudaFree(nullptr));
    std::string name = words[1];
    (name == "contract" ? contract : name == "giving_back" ? giving_back : large_temporaries)();
}
