// A random program full of hazards, launched singly and as a graph that is then updated.
// Each round starts afresh and must match the first, for as many seconds as the argument says.
#include <chrono>
#include <cstring>
#include <functional>
#include <random>

#include "case.cuh"

constexpr int BUFFERS = 24, WORDS = 256, OPERATIONS = 64, PASSES = 40;
constexpr size_t BYTES = WORDS * sizeof(uint32_t);

// Reads early and writes late, so that kernels which wrongly overlap give other bits.
__global__ void mix(uint32_t *out, const uint32_t *in, uint32_t rounds) {
    uint32_t value = in[threadIdx.x] + 31 * out[threadIdx.x], noise = value;
    for (uint32_t i = 0; i < rounds; i++)
        noise = noise * noise + i;
    out[threadIdx.x] = value + 2 * noise + 1;
}

struct Operands {
    const uint32_t *first, *second;
    uint32_t *sum;
};

__global__ void add(Operands operands) {
    atomicAdd(&operands.sum[threadIdx.x], operands.first[threadIdx.x] ^ operands.second[0]);
}

__global__ void through_table(uint32_t *const *table, int index) { table[index][threadIdx.x] *= 3; }

uint32_t *buffers[BUFFERS], **table, *mapped;
cudaStream_t stream;

void launch_all(unsigned seed, bool with_transfers) {
    std::mt19937 random(seed);
    for (int i = 0; i < OPERATIONS; i++) {
        uint32_t *a = buffers[random() % BUFFERS], *b = buffers[random() % BUFFERS];
        int index = random() % BUFFERS;
        if (i == 20)
            through_table<<<1, WORDS, 0, stream>>>(table, index);
        else if (i == 40)
            mix<<<1, WORDS, 0, stream>>>(mapped, a, 1);
        else if (with_transfers && i == 50)
            CHECK(cudaMemsetAsync(a, 7, BYTES / 2, stream));
        else if (with_transfers && i == 55)
            CHECK(cudaMemcpyAsync(buffers[0], buffers[1], BYTES / 2, cudaMemcpyDefault, stream));
        else if (i % 4 == 3)
            add<<<1, WORDS, 0, stream>>>({a, buffers[(index + 1) % BUFFERS], buffers[index]});
        else
            mix<<<1, WORDS, 0, stream>>>(a, b, random() % 3000);
    }
}

uint64_t hash_after(const std::function<void()> &pass) {
    std::memset(mapped, 0, BYTES);
    for (int i = 0; i < BUFFERS; i++)
        CHECK(cudaMemsetAsync(buffers[i], i, BYTES, stream));
    for (int i = 0; i < PASSES; i++)
        pass();
    CHECK(cudaStreamSynchronize(stream));
    uint64_t hash = 0;
    for (int i = 0; i <= BUFFERS; i++) {
        uint32_t words[WORDS];
        CHECK(cudaMemcpy(words, i < BUFFERS ? buffers[i] : mapped, BYTES, cudaMemcpyDefault));
        for (uint32_t word : words)
            hash = (hash ^ word) * 1099511628211ULL;
    }
    return hash;
}

void repeat(const char *name, double seconds, const std::function<void()> &pass) {
    auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
    uint64_t first = hash_after(pass);
    while (std::chrono::steady_clock::now() < end)
        check(hash_after(pass) != first, name);
    std::printf("%s %016llx\n", name, static_cast<unsigned long long>(first));
}

cudaGraph_t captured(unsigned seed) {
    cudaGraph_t graph;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    launch_all(seed, true);
    CHECK(cudaStreamEndCapture(stream, &graph));
    return graph;
}

void run_graph(double seconds) {
    cudaGraph_t graph = captured(1);
    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph, 0));
    auto replay = [&] { CHECK(cudaGraphLaunch(executable, stream)); };
    repeat("graph", seconds, replay);

    cudaGraphExecUpdateResultInfo info;
    CHECK(cudaGraphExecUpdate(executable, captured(2), &info));
    repeat("updated", seconds / 8, replay);

    cudaGraphNode_t root;
    size_t count = 1;
    cudaKernelNodeParams node;
    uint32_t rounds = 5000;
    void *arguments[] = {&buffers[2], &buffers[3], &rounds};
    CHECK(cudaGraphGetRootNodes(graph, &root, &count));
    CHECK(cudaGraphKernelNodeGetParams(root, &node));
    node.kernelParams = arguments;
    CHECK(cudaGraphExecKernelNodeSetParams(executable, root, &node));
    repeat("one-node-changed", seconds / 16, replay);
    CHECK(cudaGraphExecDestroy(executable));
}

int main(int, char **argv) {
    double seconds = std::atof(argv[2]);
    CHECK(cudaStreamCreate(&stream));
    for (uint32_t *&buffer : buffers)
        buffer = device_zeros<uint32_t>(WORDS);
    table = device_zeros<uint32_t *>(BUFFERS);
    CHECK(cudaMemcpy(table, buffers, sizeof buffers, cudaMemcpyDefault));
    CHECK(cudaHostAlloc(&mapped, BYTES, cudaHostAllocMapped));
    if (std::strcmp(argv[1], "graph") == 0)
        run_graph(seconds);
    else
        repeat("launches", seconds, [] { launch_all(1, false); });
}
