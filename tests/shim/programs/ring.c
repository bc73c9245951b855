/* Programs whose segment the tests read, and programs that deferring may or may not speed up. */
#include <sched.h>

#include "gpu.h"

SCENE(one_of_each) {
    struct gpu gpu = open_gpu(0);
    for (int i = 0; i < 2; i++)
        OK(cuLaunchKernel(gpu.empty, 3, 5, 7, 1, 1, 1, 0, gpu.stream, NULL, NULL));
    OK(cuMemsetD16Async(gpu.buffer, 0, 10, gpu.stream));
    OK(cuMemcpyDtoDAsync(gpu.buffer + 32, gpu.buffer, 24, gpu.stream));
    OK(cuMemFree(gpu.buffer));
}

SCENE(launches) {
    struct gpu gpu = open_gpu(0);
    for (int i = atoi(arguments[0]); i > 0; i--)
        OK(launch_empty(&gpu));
    OK(step(&gpu));
    verify(&gpu);
}

SCENE(pauses) {
    struct gpu gpu = open_gpu(0);
    hold_work(&gpu);
    meet_test();
    for (int i = 0; i < HELD_LAUNCHES; i++)
        OK(step(&gpu));
    verify(&gpu);
}

SCENE(a_short_program) {
    struct gpu gpu = open_gpu(0);
    for (int i = 0; i < 400; i++)
        INLINE(APEX_FEW_LAUNCHES, step(&gpu));
    verify(&gpu);
    EQUAL(count_threads("apex"), 0);
}

static uint64_t launches_with(enum apex_reason reason) {
    return reason ? COUNTER(counters.inline_launches[reason]) : COUNTER(counters.launches_deferred);
}

static void repeat_until(enum apex_reason reason, void (*work)(struct gpu *)) {
    struct gpu gpu = open_gpu(0);
    while (!launches_with(reason) && !launches_with(APEX_ONE_CORE))
        work(&gpu);
    verify(&gpu);
}

static void launch_a_burst(struct gpu *gpu) {
    for (int i = 0; i < 1000; i++)
        OK(launch_empty(gpu));
}

static void launch_and_wait(struct gpu *gpu) {
    OK(launch_empty(gpu));
    OK(cuStreamSynchronize(gpu->stream));
}

static void release_soon(void *gpu) {
    usleep(5000);
    release(gpu);
}

static void launch_behind_a_long_kernel(struct gpu *gpu) {
    block_stream(gpu);
    pthread_t timer = start_thread(release_soon, gpu);
    for (int i = 0; i < 100; i++)
        OK(launch_empty(gpu));
    OK(cuStreamSynchronize(gpu->stream));
    OK(pthread_join(timer, NULL));
}

SCENE(launch_bound) { repeat_until(APEX_ACTIVE, launch_a_burst); }
SCENE(a_sync_after_each) { repeat_until(APEX_FREQUENT_WAITS, launch_and_wait); }
SCENE(gpu_bound) { repeat_until(APEX_GPU_BOUND, launch_behind_a_long_kernel); }

SCENE(one_core) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu(), &cores);
    OK(sched_setaffinity(0, sizeof cores, &cores));
    repeat_until(APEX_ONE_CORE, launch_a_burst);
    EQUAL(count_threads("apex"), 0);
}
