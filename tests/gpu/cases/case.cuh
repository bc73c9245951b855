// What the CUDA C++ cases share.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

// The first use of each shape runs inline, so only the repeats are deferred.
constexpr int REPEATS = 4;

#define CHECK(call) check(static_cast<int>(call), #call)

inline void check(int status, const char *call) {
    if (status != 0) {
        std::fprintf(stderr, "%s returned %d\n", call, status);
        std::exit(1);
    }
}

template <typename Item> Item *device_zeros(size_t count) {
    Item *memory = nullptr;
    CHECK(cudaMalloc(&memory, count * sizeof(Item)));
    CHECK(cudaMemset(memory, 0, count * sizeof(Item)));
    CHECK(cudaDeviceSynchronize());
    return memory;
}

// Prints the FNV-1a hash of device memory, as the default stream sees it.
template <typename Item> void show(const char *name, const Item *memory, size_t count) {
    std::vector<unsigned char> bytes(count * sizeof(Item));
    CHECK(cudaMemcpy(bytes.data(), memory, bytes.size(), cudaMemcpyDeviceToHost));
    uint64_t hash = 14695981039346656037ULL;
    for (unsigned char byte : bytes)
        hash = (hash ^ byte) * 1099511628211ULL;
    std::printf("%s %016llx\n", name, static_cast<unsigned long long>(hash));
}
