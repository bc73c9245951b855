// A program says "ready", waits for a line, and then prints one line of JSON for each figure.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call) check(static_cast<int>(call), #call)

constexpr size_t MB = 1 << 20;
constexpr int ROUNDS = 5;
constexpr double WARM_UP_SECONDS = 0.4, ROUND_SECONDS = 0.04;

inline void check(int status, const char *call) {
    if (status != 0) {
        std::fprintf(stderr, "%s returned %d\n", call, status);
        std::exit(1);
    }
}

inline void wait_for_turn() {
    std::puts("ready");
    std::fflush(stdout);
    if (std::getchar() == EOF)
        std::exit(1);
    CHECK(cudaFree(nullptr));
}

// Runs bursts of steps, with a synchronize after each, for that long. Returns seconds a step.
template <typename Step> double repeat(double seconds, int burst, Step step) {
    auto start = std::chrono::steady_clock::now();
    for (long steps = burst;; steps += burst) {
        for (int i = 0; i < burst; i++)
            step();
        CHECK(cudaDeviceSynchronize());
        std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
        if (spent.count() >= seconds)
            return spent.count() / steps;
    }
}

template <typename Step, typename Digest>
void figure(const char *name, int burst, Step step, Digest digest,
            double warm_up = WARM_UP_SECONDS) {
    repeat(warm_up, burst, step);
    std::vector<double> rounds(ROUNDS);
    for (double &round : rounds)
        round = repeat(ROUND_SECONDS, burst, step);
    std::sort(rounds.begin(), rounds.end());
    std::printf("{\"name\": \"%s\", \"seconds\": %g, \"digest\": \"%llx\"}\n", name,
                rounds[ROUNDS / 2], static_cast<unsigned long long>(digest()));
    std::fflush(stdout);
}

__host__ __device__ inline uint32_t scrambled(uint32_t value) {
    for (int round = 0; round < 3; round++)
        value = (value ^ value >> 15) * 0x9e3779b1U + 1;
    return value ^ value >> 16;
}
