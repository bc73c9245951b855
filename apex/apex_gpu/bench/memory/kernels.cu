// The argument names the benchmark: pair, zeros, table or short.
#include <cuda.h>

#include <string>

#include "figure.cuh"

constexpr unsigned THREADS = 256, BLOCKS = 2048;

#define FOR_EACH_INDEX(i, count)                                                                   \
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += gridDim.x * blockDim.x)

// Zeros lie at random, `run` of them together: singly as after a ReLU, or in rows as padding does.
__global__ void fill(float *values, size_t count, unsigned zeros_percent, unsigned run) {
    FOR_EACH_INDEX(i, count) {
        uint32_t random = scrambled(i);
        values[i] = scrambled(scrambled(i / run)) % 100 < zeros_percent ? 0 : random * 0x1p-32f;
    }
}

__global__ void add_bits(const uint32_t *words, size_t count, unsigned long long *total) {
    unsigned long long own = 0;
    FOR_EACH_INDEX(i, count) own += scrambled(words[i] + i);
    __shared__ unsigned long long block;
    if (threadIdx.x == 0)
        block = 0;
    __syncthreads();
    atomicAdd(&block, own);
    __syncthreads();
    if (threadIdx.x == 0)
        atomicAdd(total, block);
}

__global__ void scale(const float4 *input, float4 *output) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    float4 v = input[i];
    output[i] = {v.x * 1.5f, v.y * 1.5f, v.z * 1.5f, v.w * 1.5f};
}

__global__ void weigh(const float4 *input, const float4 *table, unsigned mask, float4 *output) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    float4 v = input[i], w = table[i & mask];
    output[i] = {v.x * w.x, v.y * w.y, v.z * w.z, v.w * w.w};
}

static unsigned blocks_for(size_t bytes) { return bytes / sizeof(float4) / THREADS; }

// NULL when memory runs out, unless `must_fit`.
static float4 *filled(size_t bytes, unsigned zeros_percent = 0, bool must_fit = true,
                      unsigned run = 1) {
    float4 *memory = nullptr;
    cudaError_t error = cudaMalloc(&memory, bytes);
    if (error == cudaErrorMemoryAllocation && !must_fit)
        return nullptr;
    CHECK(error);
    fill<<<BLOCKS, THREADS>>>(&memory->x, bytes / sizeof(float), zeros_percent, run);
    CHECK(cudaDeviceSynchronize());
    return memory;
}

__device__ unsigned long long digest_total;

static unsigned long long digest_of(const void *memory, size_t bytes) {
    unsigned long long total = 0, *on_device = nullptr;
    CHECK(cudaGetSymbolAddress(reinterpret_cast<void **>(&on_device), digest_total));
    CHECK(cudaMemset(on_device, 0, sizeof total));
    add_bits<<<BLOCKS, THREADS>>>(static_cast<const uint32_t *>(memory), bytes / 4, on_device);
    CHECK(cudaMemcpy(&total, on_device, sizeof total, cudaMemcpyDeviceToHost));
    return total;
}

static void pair() {
    CUmemoryPool pool;
    cuuint64_t keep_everything = UINT64_MAX;
    CHECK(cuDeviceGetDefaultMemPool(&pool, 0));
    CHECK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_everything));
    CUstream stream;
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CUdeviceptr address;
    auto nothing = [] { return 0; };
    for (size_t megabytes : {1, 32}) {
        std::string size = ", " + std::to_string(megabytes) + " MB";
        figure(("cuMemAlloc" + size).c_str(), 200,
               [&] {
                   CHECK(cuMemAlloc(&address, megabytes * MB));
                   CHECK(cuMemFree(address));
               },
               nothing);
    }
    figure(
        "cuMemAllocAsync, 32 MB", 2000,
        [&] {
            CHECK(cuMemAllocAsync(&address, 32 * MB, stream));
            CHECK(cuMemFreeAsync(address, stream));
        },
        nothing, 0.1);
}

static void zeros() {
    const size_t bytes = 1024 * MB;
    const struct {
        unsigned percent, run;
    } cases[] = {{0, 1}, {50, 1}, {60, 1}, {75, 1}, {50, 256}};
    for (auto each : cases) {
        float4 *input = filled(bytes, each.percent, true, each.run), *output = filled(bytes);
        std::string name =
            std::to_string(each.percent) + (each.run > 1 ? "% zeros, in rows of 1 KB" : "% zeros");
        figure(
            name.c_str(), 8, [&] { scale<<<blocks_for(bytes), THREADS>>>(input, output); },
            [&] { return digest_of(output, bytes); }, 0.05);
        CHECK(cudaFree(input));
        CHECK(cudaFree(output));
    }
}

static void table() {
    const size_t bytes = 256 * MB, table_bytes = 16 * MB;
    float4 *input = filled(bytes), *output = filled(bytes), *weights = filled(table_bytes);
    auto step = [&] {
        weigh<<<blocks_for(bytes), THREADS>>>(input, weights, table_bytes / sizeof(float4) - 1,
                                              output);
    };
    auto digest = [&] { return digest_of(output, bytes); };
    figure("16 MB table", 16, step, digest, 0.6);

    cudaStreamAttrValue policy = {};
    policy.accessPolicyWindow = {weights, table_bytes, 1, cudaAccessPropertyPersisting,
                                 cudaAccessPropertyNormal};
    CHECK(cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, table_bytes));
    CHECK(cudaStreamSetAttribute(nullptr, cudaStreamAttributeAccessPolicyWindow, &policy));
    figure("the same, with a window set by hand", 16, step, digest, 0.05);
}

static void run_job(const char *name, size_t piece_bytes, size_t count) {
    std::vector<float4 *> pieces;
    while (pieces.size() < count && (pieces.empty() || pieces.back()))
        pieces.push_back(filled(piece_bytes, 0, false));
    if (pieces.back())
        figure(
            name, 1,
            [&] {
                for (size_t i = 0; i < count; i += 2)
                    scale<<<blocks_for(piece_bytes), THREADS>>>(pieces[i], pieces[i + 1]);
            },
            [&] {
                unsigned long long total = 0;
                for (float4 *piece : pieces)
                    total = 31 * total + digest_of(piece, piece_bytes);
                return total;
            },
            0.05);
    else
        std::printf("{\"name\": \"%s\"}\n", name);
    for (float4 *piece : pieces)
        CHECK(cudaFree(piece));
}

static void short_of_memory() {
    const size_t piece_bytes = 100 * MB, pieces_that_fit = 20, pieces = 22;
    run_job("with room", piece_bytes, pieces);
    size_t free_bytes, total;
    void *filler;
    CHECK(cudaMemGetInfo(&free_bytes, &total));
    CHECK(cudaMalloc(&filler, free_bytes - pieces_that_fit * piece_bytes));
    run_job("needing 10% more than is free", piece_bytes, pieces);
}

int main(int count, char **words) {
    wait_for_turn();
    std::string name = count > 1 ? words[1] : "";
    (name == "pair" ? pair : name == "zeros" ? zeros : name == "table" ? table : short_of_memory)();
}
