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
    /* Under the shim, it stays queued for as long as the other thread acts. */
    OK(cuEventRecord(pair.event, pair.stuck.stream));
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

static void destroy_an_array(struct pair *pair) {
    CUarray array;
    OK(cuArrayCreate(&array, &(CUDA_ARRAY_DESCRIPTOR){64, 0, CU_AD_FORMAT_FLOAT, 1}));
    OK(cuArrayDestroy(array));
    OK(step(&pair->free));
}

static void use_a_third_device(struct pair *pair) {
    struct gpu third = open_gpu(2);
    OK(cuCtxSetCurrent(pair->free.context));
    OK(cuMemcpyDtoD(pair->free.buffer, third.buffer, 4));
    OK(cuMemcpyPeer(third.buffer, third.context, pair->free.buffer, pair->free.context, 4));
    OK(cuCtxSynchronize());
    OK(cuMemFree(third.buffer));
}

static void set_attribute(struct pair *pair) {
    OK(cuFuncSetAttribute(pair->free.step, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 65536));
}

static void retain_and_release(struct pair *pair) {
    CUdevice device;
    OK(cuCtxGetDevice(&device));
    OK(cuDevicePrimaryCtxRetain(&pair->free.context, device));
    OK(cuDevicePrimaryCtxRelease(device));
}

static void do_nothing(void *unused) { (void)unused; }

static void capture_a_host_function(struct pair *pair) {
    CUgraph graph;
    OK(cuStreamBeginCapture(pair->free.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuLaunchHostFunc(pair->free.stream, do_nothing, NULL));
    OK(cuStreamEndCapture(pair->free.stream, &graph));
    set_attribute(pair);
}

static void add_a_host_node(struct pair *pair) {
    CUgraph graph;
    CUgraphNode node;
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddHostNode(&node, graph, NULL, 0, &(CUDA_HOST_NODE_PARAMS){do_nothing, pair}));
}

static void run_out_of_memory(struct pair *pair) {
    EQUAL(cuMemAlloc(&pair->free.buffer, SIZE_MAX / 2), CUDA_ERROR_OUT_OF_MEMORY);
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

static void launch_with_attributes(struct pair *pair) {
    CUlaunchAttribute domain = {.id = CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN};
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, pair->free.stream, &domain, 1};
    OK(cuLaunchKernelEx(&config, pair->free.step, next_step(&pair->free), NULL));
}

static void record_context(struct pair *pair) {
    CUevent event;
    OK(cuEventCreate(&event, 0));
    OK(cuCtxRecordEvent(pair->free.context, event));
    OK(cuCtxResetPersistingL2Cache());
}

/* What a communication library's proxy thread does while its kernel waits for it. */
static void serve_as_proxy(struct pair *pair) {
    enum { PAGE = 2 << 20 };
    const CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemGenericAllocationHandle memory;
    CUdeviceptr address;
    OK(cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                  CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER));
    OK(cuMemCreate(&memory, PAGE, &properties, 0));
    OK(cuMemAddressReserve(&address, PAGE, 0, 0, 0));
    OK(cuMemMap(address, PAGE, 0, memory, 0));
    OK(cuMemSetAccess(address, PAGE,
                      &(CUmemAccessDesc){properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
                      1));
    OK(cuMemUnmap(address, PAGE));
    OK(cuMemRelease(memory));
    OK(cuMemAddressFree(address, PAGE));
    OK(cuMemAllocAsync(&address, 4, pair->free.stream));
    OK(cuMemFree(address));
    OK(cuMemFree(0));
    OK(cuStreamSetAttribute(pair->free.stream, CU_STREAM_ATTRIBUTE_PRIORITY,
                            &(CUstreamAttrValue){}));
}

CASE(a_proxy_thread_serves_the_kernel, "APEX_SIM_QUEUE_DEPTH=4") { while_stuck(0, serve_as_proxy); }
CASE(another_device_launches_with_attributes, "APEX_SIM_QUEUE_DEPTH=4", "APEX_SIM_DEVICES=2") {
    while_stuck(1, launch_with_attributes);
}
CASE(another_device_records_its_context, "APEX_SIM_QUEUE_DEPTH=4", "APEX_SIM_DEVICES=2") {
    while_stuck(1, record_context);
}
CASE(another_stream_launches, "APEX_SIM_QUEUE_DEPTH=4") { while_stuck(0, launch); }
CASE(another_thread_retains_and_releases, "APEX_SIM_QUEUE_DEPTH=4") {
    while_stuck(0, retain_and_release);
}
CASE(another_thread_makes_apex_step_aside, "APEX_SIM_QUEUE_DEPTH=4") {
    while_stuck(0, capture_a_host_function);
}
CASE(another_thread_adds_a_host_node, "APEX_SIM_QUEUE_DEPTH=4") { while_stuck(0, add_a_host_node); }
CASE(another_thread_runs_out_of_memory, "APEX_SIM_QUEUE_DEPTH=4") {
    while_stuck(0, run_out_of_memory);
}
CASE(another_thread_raises_the_stuck_kernels_limit, "APEX_SIM_QUEUE_DEPTH=4") {
    while_stuck(0, set_attribute);
}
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
CASE(another_device_destroys_an_array, "APEX_SIM_QUEUE_DEPTH=4", "APEX_SIM_DEVICES=2") {
    while_stuck(1, destroy_an_array);
}
CASE(two_other_devices_copy_and_free, "APEX_SIM_QUEUE_DEPTH=4", "APEX_SIM_DEVICES=3") {
    while_stuck(1, use_a_third_device);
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

static void fault_and_release(void *data) {
    struct pair *pair = data;
    OK(cuCtxSetCurrent(pair->free.context));
    usleep(SETTLE_MICROSECONDS);
    pair->free.word = NULL;
    OK(step(&pair->free));
    EQUAL(cuStreamSynchronize(pair->free.stream), CUDA_ERROR_ILLEGAL_ADDRESS);
    release(&pair->stuck);
}

/* As when a rank fails in a collective, and its thread must live to abort the others. */
CASE(another_device_faults, "APEX_SIM_QUEUE_DEPTH=4", "APEX_SIM_DEVICES=2") {
    struct pair pair = {.free = open_gpu(1)};
    pair.stuck = open_gpu(0);
    block_stream(&pair.stuck);
    pthread_t other = start_thread(fault_and_release, &pair);
    for (int i = 0; i < 4 * DEPTH; i++)
        OK(step(&pair.stuck));
    OK(pthread_join(other, NULL));
    verify(&pair.stuck);
    CHECK(!own_segment() || COUNTER(counters.launches_deferred) > DEPTH);
}

/* `act` runs on another thread, and has to come after the launches that are stuck. */
static void after_stuck_work(struct pair *pair, void (*act)(void *)) {
    block_stream(&pair->stuck);
    /* Only the shim can take more launches than the driver's queue holds. */
    for (int i = 0; i < (own_segment() ? 2 * DEPTH : 1); i++)
        DEFERRED(step(&pair->stuck));
    if (pair->event)
        QUEUED(cuEventRecord(pair->event, pair->stuck.stream));
    pthread_t other = start_thread(act, pair);
    usleep(SETTLE_MICROSECONDS);
    release(&pair->stuck);
    OK(pthread_join(other, NULL));
    verify(&pair->stuck);
}

static void overwrite_on_same_stream(void *data) {
    struct gpu *gpu = &((struct pair *)data)->stuck;
    OK(cuCtxSetCurrent(gpu->context));
    OK(cuMemsetD32Async((CUdeviceptr)gpu->word, gpu->expected = 7, 1, gpu->stream));
}

CASE(the_same_stream_still_waits_its_turn, "APEX_SIM_QUEUE_DEPTH=4") {
    after_stuck_work(&(struct pair){.stuck = open_gpu(0)}, overwrite_on_same_stream);
}

static void copy_between_devices(void *data) {
    const struct pair *pair = data;
    OK(cuCtxSetCurrent(pair->free.context));
    for (int i = 0; i < 3; i++) {
        NOT_QUEUED(cuMemcpyDtoDAsync(pair->free.buffer, pair->stuck.buffer, 4, NULL));
        DRAINED();
    }
}

CASE(a_copy_between_devices_follows_both, "APEX_SIM_QUEUE_DEPTH=4", "APEX_SIM_DEVICES=2") {
    struct pair pair = {.free = open_gpu(1)};
    pair.stuck = open_gpu(0);
    after_stuck_work(&pair, copy_between_devices);
}

static void copy_by_contexts(void *data) {
    const struct pair *pair = data;
    OK(cuCtxSetCurrent(pair->free.context));
    OK(cuMemcpyPeer(pair->free.buffer, pair->free.context, pair->stuck.buffer, pair->stuck.context,
                    4));
    DRAINED();
}

CASE(a_peer_copy_follows_both, "APEX_SIM_QUEUE_DEPTH=4", "APEX_SIM_DEVICES=2") {
    struct pair pair = {.free = open_gpu(1)};
    pair.stuck = open_gpu(0);
    after_stuck_work(&pair, copy_by_contexts);
}

static void free_what_a_peer_reads(void *data) {
    const struct pair *pair = data;
    OK(cuCtxSetCurrent(pair->free.context));
    OK(cuMemFree(pair->free.buffer));
    DRAINED();
}

CASE(a_free_follows_the_work_of_peers, "APEX_SIM_QUEUE_DEPTH=4", "APEX_SIM_DEVICES=2") {
    struct pair pair = {.free = open_gpu(1)};
    pair.stuck = open_gpu(0);
    OK(cuCtxEnablePeerAccess(pair.free.context, 0));
    after_stuck_work(&pair, free_what_a_peer_reads);
}

static void replay_a_graph(void *data) {
    struct pair *pair = data;
    OK(cuCtxSetCurrent(pair->free.context));
    capture_and_replay(pair);
    DRAINED();
}

/* The simulator has no event nodes, but the call that would make one is all that the shim sees. */
CASE(a_graph_with_event_nodes_follows_queued_records, "APEX_SIM_QUEUE_DEPTH=4") {
    struct pair pair = {.free = open_gpu(0), .stuck = open_gpu(0)};
    OK(cuEventCreate(&pair.event, 0));
    EQUAL(cuStreamWaitEvent(pair.free.stream, pair.event, CU_EVENT_WAIT_EXTERNAL),
          CUDA_ERROR_ILLEGAL_STATE);
    after_stuck_work(&pair, replay_a_graph);
}
