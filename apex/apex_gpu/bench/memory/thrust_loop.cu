// An ordinary Thrust loop: two temporary vectors a step, and the algorithms' own scratch space.
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sequence.h>
#include <thrust/transform.h>

#include "figure.cuh"

struct Scramble {
    __host__ __device__ uint32_t operator()(uint32_t value) const { return scrambled(value); }
};

static void measure(const char *name, size_t bytes) {
    thrust::device_vector<uint32_t> input(bytes / sizeof(uint32_t));
    thrust::sequence(input.begin(), input.end());
    uint32_t total = 0;
    auto step = [&] {
        thrust::device_vector<uint32_t> values(input.size()), sums(input.size());
        thrust::transform(input.begin(), input.end(), values.begin(), Scramble());
        thrust::inclusive_scan(values.begin(), values.end(), sums.begin());
        total = thrust::reduce(sums.begin(), sums.end());
    };
    figure(name, 8, step, [&] { return total; });
}

int main() {
    wait_for_turn();
    measure("16 MB temporaries", 16 * MB);
    measure("128 MB temporaries", 128 * MB);
}
