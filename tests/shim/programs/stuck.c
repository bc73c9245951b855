/* The driver's queue is full behind a kernel that only another thread can end. */

#include "gpu.h"

enum { DEPTH = 4, SETTLE_MICROSECONDS = 30000 };

struct pair {
    struct gpu stuck, free;
    void (*act)(struct pair *);
    CUevent event;
    uint64_t launches_when_full;
};

static void act_and_release(void *data) {
    struct pair *pair = data;
    OK(cuCtxSetCurrent(pair->free.context));
    while (apexSimulatorCalls("cuLaunchKernel") < pair->launches_when_full)
        usleep(100);
    usleep(SETTLE_MICROSECONDS);
    pair->act(pair);
    OK(cuMemsetD32Async((CUdeviceptr)pair->stuck.flag, 1, 1, pair->free.stream));
    verify(&pair->free);
}

static void while_stuck(int other_device, void (*act)(struct pair *)) {
    struct pair pair = {.free = open_gpu(other_device), .act = act};
    pair.stuck = open_gpu(0);
    OK(cuEventCreate(&pair.event, 0));
    block_stream(&pair.stuck);
    /* The waiting kernel and the record take two places, and one more launch is in the driver. */
    pair.launches_when_full = apexSimulatorCalls("cuLaunchKernel") + DEPTH - 1;
    OK(cuEventRecord(pair.event, pair.stuck.stream));
    pthread_t other = start_thread(act_and_release, &pair);
    for (int i = 0; i < 4 * DEPTH; i++)
        OK(step(&pair.stuck));
    OK(pthread_join(other, NULL));
    verify(&pair.stuck);
    CHECK(!own_segment() || COUNTER(counters.launches_deferred) >= 4 * DEPTH);
}

static void launch(struct pair *pair) {
    INLINE(APEX_SUBMITTER_STUCK, step(&pair->free));
    verify(&pair->free);
}

static void query(struct pair *pair) {
    EQUAL(cuStreamQuery(pair->stuck.stream), CUDA_ERROR_NOT_READY);
    EQUAL(cuEventQuery(pair->event), CUDA_ERROR_NOT_READY);
    OK(cuStreamQuery(pair->free.stream));
}

static void create_and_copy(struct pair *pair) {
    CUdeviceptr memory;
    CUstream stream;
    CUevent event;
    CUmodule module;
    uint32_t word = 0;
    OK(cuMemAlloc(&memory, sizeof word));
    OK(cuModuleLoadData(&module, kernels_text()));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuEventCreate(&event, 0));
    OK(cuMemcpyHtoDAsync(memory, &word, sizeof word, stream));
    OK(cuEventRecord(event, stream));
    OK(cuStreamWaitEvent(pair->free.stream, event, 0));
    OK(cuEventSynchronize(event));
    OK(cuEventDestroy(event));
    OK(cuStreamDestroy(stream));
}

static void synchronize_and_free(struct pair *pair) {
    OK(cuCtxSynchronize());
    OK(cuMemFree(pair->free.buffer));
}

static void set_attribute(struct pair *pair) {
    OK(cuFuncSetAttribute(pair->free.step, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 65536));
}

static void retain_and_release(struct pair *pair) {
    OK(cuDevicePrimaryCtxRetain(&pair->free.context, 1));
    OK(cuDevicePrimaryCtxRelease(1));
}

static void load_and_unload(struct pair *pair) {
    CUmodule module;
    OK(cuModuleLoadData(&module, kernels_text()));
    OK(cuModuleUnload(module));
    OK(step(&pair->free));
}

static void capture_and_replay(struct pair *pair) {
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamBeginCapture(pair->free.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(step(&pair->free));
    OK(cuStreamEndCapture(pair->free.stream, &graph));
    OK(cuGraphInstantiate(&executable, graph, 0));
    OK(cuGraphLaunch(executable, pair->free.stream));
}

CASE(another_stream_launches, "APEX_SIM_QUEUE_DEPTH=4") { while_stuck(0, launch); }
CASE(queries_never_block, "APEX_SIM_QUEUE_DEPTH=4") { while_stuck(0, query); }
CASE(another_stream_creates_and_copies, "APEX_SIM_QUEUE_DEPTH=4") {
    while_stuck(0, create_and_copy);
}
CASE(another_device_launches, "APEX_SIM_QUEUE_DEPTH=4", "APEX_SIM_DEVICES=2") {
    while_stuck(1, launch);
}
CASE(another_device_synchronizes_and_frees, "APEX_SIM_QUEUE_DEPTH=4", "APEX_SIM_DEVICES=2") {
    while_stuck(1, synchronize_and_free);
}
CASE(another_device_sets_an_attribute, "APEX_SIM_QUEUE_DEPTH=4", "APEX_SIM_DEVICES=2") {
    while_stuck(1, set_attribute);
}
CASE(another_device_retains_and_releases, "APEX_SIM_QUEUE_DEPTH=4", "APEX_SIM_DEVICES=2") {
    while_stuck(1, retain_and_release);
}
CASE(another_device_unloads_a_module, "APEX_SIM_QUEUE_DEPTH=4", "APEX_SIM_DEVICES=2") {
    while_stuck(1, load_and_unload);
}
CASE(another_device_builds_a_graph, "APEX_SIM_QUEUE_DEPTH=4", "APEX_SIM_DEVICES=2") {
    while_stuck(1, capture_and_replay);
}

static void overwrite_on_same_stream(void *data) {
    struct gpu *gpu = data;
    OK(cuCtxSetCurrent(gpu->context));
    OK(cuMemsetD32Async((CUdeviceptr)gpu->word, 7, 1, gpu->stream));
}

CASE(the_same_stream_still_waits_its_turn, "APEX_SIM_QUEUE_DEPTH=4") {
    struct gpu gpu = open_gpu(0);
    block_stream(&gpu);
    /* Only the shim can take more launches than the driver's queue holds. */
    for (int i = 0; i < (own_segment() ? 2 * DEPTH : 1); i++)
        DEFERRED(step(&gpu));
    pthread_t other = start_thread(overwrite_on_same_stream, &gpu);
    usleep(SETTLE_MICROSECONDS);
    release(&gpu);
    OK(pthread_join(other, NULL));
    gpu.expected = 7;
    verify(&gpu);
}
