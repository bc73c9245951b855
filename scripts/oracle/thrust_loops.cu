// Thrust programs for record_traces.py. They follow the protocol of programs.py.
#include <chrono>
#include <iostream>
#include <string>

#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/transform.h>
#include <thrust/unique.h>

using Numbers = thrust::device_vector<unsigned>;

struct Scramble {
    unsigned seed;
    __host__ __device__ unsigned operator()(unsigned value) const {
        value = (value + seed) * 2654435761u;
        value = (value ^ value >> 15) * 2246822519u;
        return value >> 9;
    }
};

struct Survives {
    unsigned seed;
    __host__ __device__ bool operator()(unsigned value) const {
        return Scramble{seed}(value) % 4 != 0;
    }
};

static Numbers random_numbers(unsigned count, unsigned seed) {
    Numbers numbers(count);
    thrust::counting_iterator<unsigned> first(0);
    thrust::transform(first, first + count, numbers.begin(), Scramble{seed});
    return numbers;
}

// Every step has the same sizes.
static unsigned sort_step(unsigned step) {
    Numbers keys = random_numbers(1 << 23, step);
    thrust::sort(keys.begin(), keys.end());
    Numbers sums(keys.size());
    thrust::inclusive_scan(keys.begin(), keys.end(), sums.begin());
    auto distinct = thrust::unique(keys.begin(), keys.end()) - keys.begin();
    return thrust::reduce(sums.begin(), sums.begin() + distinct);
}

// A frontier shrinks by an amount that depends on the data.
static unsigned frontier_step(unsigned step) {
    Numbers frontier = random_numbers(1 << 22, step);
    for (unsigned round = 0; round < 6; round++) {
        Numbers next(frontier.size());
        auto end =
            thrust::copy_if(frontier.begin(), frontier.end(), next.begin(), Survives{step + round});
        Numbers(next.begin(), end).swap(frontier);
        thrust::sort(frontier.begin(), frontier.end());
    }
    return thrust::reduce(frontier.begin(), frontier.end());
}

int main(int, char **arguments) {
    auto run_step = std::string(arguments[1]) == "thrust-sort" ? sort_step : frontier_step;
    unsigned step = 0;
    run_step(step++);
    std::cout << "ready" << std::endl;
    double seconds = 0;
    std::cin >> seconds;
    auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
    while (std::chrono::steady_clock::now() < end)
        run_step(step++);
    std::cout << step - 1 << std::endl;
}
