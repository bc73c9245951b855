/* Backlogs that are submitted as graphs. Lag leaves no backlog, so only `always` batches. */
#include "gpu.h"

enum { BURST = 400, LARGE_SHARED = 65536, MAX_CACHED_NODES = 2048 };

static bool is_batching(void) {
    return own_segment() && strcmp(getenv("APEX_SUBMIT"), "always") == 0;
}

static void until_batched(struct gpu *gpu, void (*work)(struct gpu *)) {
    uint64_t before = COUNTER(counters.launches_batched);
    do {
        work(gpu);
        verify(gpu);
    } while (is_batching() && COUNTER(counters.launches_batched) < before + BURST);
}

static void steps(struct gpu *gpu) {
    for (int i = 0; i < BURST; i++)
        OK(step(gpu));
}

static void expect_no_batching(struct gpu *gpu, enum apex_reason reason) {
    uint64_t before = COUNTER(counters.launches_batched);
    for (int i = 0; i < 5; i++) {
        steps(gpu);
        DEFERRED(step(gpu));
        verify(gpu);
    }
    EQUAL(COUNTER(counters.launches_batched), before);
    CHECK(!is_batching() || feature_reason(APEX_BATCH) == reason);
}

CASE(arguments_change, "APEX_LAG_US=1") {
    struct gpu gpu = open_gpu(0);
    until_batched(&gpu, steps);
    EQUAL(COUNTER(counters.launches), own_segment() ? gpu.steps : 0);
    EQUAL(COUNTER(counters.graph_launches), 0);
}

static int axis;

/* Blocks of `count` add one each, so that the grid shows in the result. */
static void steps_and_grids(struct gpu *gpu) {
    static unsigned calls;
    CUfunction count;
    OK(cuModuleGetFunction(&count, gpu->module, "count"));
    for (int i = 0; i < BURST / 2; i++, calls++) {
        unsigned size = 1 + calls % 7;
        unsigned x = axis == 0 ? size : 1, y = axis == 1 ? size : 1, z = axis == 2 ? size : 1;
        OK(step(gpu));
        OK(cuLaunchKernel(count, x, y, z, 1, 1, 1, 0, gpu->stream, (void *[]){&gpu->word}, NULL));
        gpu->expected += x * y * z;
    }
}

CASE(grids_change, "APEX_LAG_US=1") {
    struct gpu gpu = open_gpu(0);
    for (axis = 0; axis < 3; axis++)
        until_batched(&gpu, steps_and_grids);
}

static void steps_then_poll(struct gpu *gpu) {
    steps(gpu);
    while (__atomic_load_n(gpu->word, __ATOMIC_ACQUIRE) != gpu->expected)
        usleep(100);
}

CASE(nothing_is_held_back_to_fill_a_batch, "APEX_LAG_US=1") {
    struct gpu gpu = open_gpu(0);
    until_batched(&gpu, steps_then_poll);
}

static void steps_around_a_memset(struct gpu *gpu) {
    steps(gpu);
    OK(cuMemsetD32Async((CUdeviceptr)gpu->word, gpu->expected = gpu->steps, 1, gpu->stream));
    steps(gpu);
}

CASE(streams_and_other_work_keep_their_order, "APEX_LAG_US=1", "APEX_SIM_SEED=1") {
    struct gpu gpu = open_gpu(0);
    until_batched(&gpu, steps_around_a_memset);
    gpu.stream = NULL;
    until_batched(&gpu, steps);
}

static void steps_with_large_shared(struct gpu *gpu) {
    const CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    OK(cuFuncSetAttribute(gpu->step, limit, LARGE_SHARED));
    for (int i = 0; i < BURST; i++)
        OK(cuLaunchKernel(gpu->step, 1, 1, 1, 1, 1, 1, LARGE_SHARED, gpu->stream, next_step(gpu),
                          NULL));
    OK(cuFuncSetAttribute(gpu->step, limit, 0));
    EQUAL(cuLaunchKernel(gpu->step, 1, 1, 1, 1, 1, 1, LARGE_SHARED, gpu->stream,
                         (void *[]){&gpu->word, &gpu->steps}, NULL),
          CUDA_ERROR_INVALID_VALUE);
    steps(gpu);
}

CASE(attributes_change_between_batches, "APEX_LAG_US=1") {
    struct gpu gpu = open_gpu(0);
    until_batched(&gpu, steps_with_large_shared);
    CHECK(!is_batching() || feature_reason(APEX_BATCH) == APEX_ACTIVE);
}

CASE(a_stream_attribute_turns_it_off, "APEX_LAG_US=1") {
    struct gpu gpu = open_gpu(0);
    until_batched(&gpu, steps);
    OK(cuStreamSetAttribute(gpu.stream, CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW,
                            &(CUstreamAttrValue){}));
    expect_no_batching(&gpu, APEX_UNUSUAL_CALL);
}

CASE(a_texture_reference_turns_it_off, "APEX_LAG_US=1") {
    struct gpu gpu = open_gpu(0);
    until_batched(&gpu, steps);
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    EQUAL(cuTexRefSetArray(NULL, NULL, 0), CUDA_ERROR_INVALID_VALUE);
    expect_no_batching(&gpu, APEX_UNUSUAL_CALL);
}

CASE(disabled, "APEX_LAG_US=1", "APEX_DISABLE=batch") {
    struct gpu gpu = open_gpu(0);
    expect_no_batching(&gpu, APEX_DISABLED);
}

CASE(a_missing_function, "APEX_LAG_US=1", "APEX_SIM_HIDE=cuGraphExecKernelNodeSetParams") {
    struct gpu gpu = open_gpu(0);
    expect_no_batching(&gpu, APEX_MISSING_FUNCTION);
}

static void doubled_steps(struct gpu *gpu) {
    for (int i = 0; i < BURST; i++) {
        uint32_t before = gpu->expected;
        OK(step(gpu));
        gpu->expected += 31 * before;
    }
}

CASE(a_handle_is_reused_for_other_code, "APEX_LAG_US=1") {
    struct gpu gpu = open_gpu(0);
    CUfunction before = gpu.step;
    char *text = strdup(kernels_text());
    memcpy(strstr(text, ", 31,"), ", 62,", 5);
    until_batched(&gpu, steps);
    steps(&gpu);
    OK(cuModuleUnload(gpu.module));
    OK(cuModuleLoadData(&gpu.module, text));
    OK(cuModuleGetFunction(&gpu.step, gpu.module, "step"));
    CHECK(gpu.step == before);
    until_batched(&gpu, doubled_steps);
    free(text);
}

CASE(graphs_go_with_their_context, "APEX_LAG_US=1") {
    for (int i = 0; i < 2; i++) {
        struct gpu gpu = open_gpu(0);
        until_batched(&gpu, steps);
        OK(cuDevicePrimaryCtxReset(0));
        EQUAL(apexSimulatorCalls("cuGraphExecDestroy"),
              apexSimulatorCalls("cuGraphInstantiateWithFlags"));
    }
}

CASE(dropping_graphs_spoils_no_capture, "APEX_LAG_US=1") {
    struct gpu gpu = open_gpu(0);
    CUmodule unused;
    CUgraph graph;
    OK(cuModuleLoadData(&unused, kernels_text()));
    until_batched(&gpu, steps);
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuModuleUnload(unused));
    OK(launch_empty(&gpu));
    OK(cuStreamEndCapture(gpu.stream, &graph));
    EQUAL(apexSimulatorCalls("cuGraphExecDestroy"),
          apexSimulatorCalls("cuGraphInstantiateWithFlags"));
}

static void until_refused(void) {
    struct gpu gpu = open_gpu(0);
    do {
        steps(&gpu);
        verify(&gpu);
    } while (is_batching() && feature_reason(APEX_BATCH) != APEX_GRAPH_REFUSED);
    /* Under lag nothing has been refused yet, and a busy machine can still leave a backlog. */
    if (is_batching())
        expect_no_batching(&gpu, APEX_GRAPH_REFUSED);
}

CASE(creating_fails, "APEX_LAG_US=1", "APEX_SIM_FAIL=cuGraphCreate:1:2") { until_refused(); }
CASE(adding_a_node_fails, "APEX_LAG_US=1", "APEX_SIM_FAIL=cuGraphAddKernelNode:5:2") {
    until_refused();
}
CASE(instantiating_fails, "APEX_LAG_US=1", "APEX_SIM_FAIL=cuGraphInstantiateWithFlags:1:2") {
    until_refused();
}
CASE(patching_fails, "APEX_LAG_US=1", "APEX_SIM_FAIL=cuGraphExecKernelNodeSetParams:40:1") {
    until_refused();
}
CASE(launching_fails, "APEX_LAG_US=1", "APEX_SIM_FAIL=cuGraphLaunch:3:2") { until_refused(); }

/* Each shared size is another sequence. The cache must shed graphs before it outgrows its bound. */
SCENE(many_sequences) {
    struct gpu gpu = open_gpu(0);
    uint64_t nodes_added = 0;
    for (unsigned shared = 0; !apexSimulatorCalls("cuGraphExecDestroy"); shared++) {
        CHECK(nodes_added <= MAX_CACHED_NODES);
        while (apexSimulatorCalls("cuGraphAddKernelNode") == nodes_added) {
            for (int i = 0; i < BURST; i++)
                OK(cuLaunchKernel(gpu.empty, 1, 1, 1, 1, 1, 1, shared, gpu.stream, NULL, NULL));
            verify(&gpu);
        }
        nodes_added = apexSimulatorCalls("cuGraphAddKernelNode");
    }
    until_batched(&gpu, steps);
}

#define NOTE_GRID_ID                                                                               \
    "\n.version 7.0\n.target sm_70\n.address_size 64\n.visible .entry note(.param .u64 at) {"      \
    ".reg .b64 %rd<2>; ld.param.u64 %rd0, [at]; mov.u64 %rd1, %gridid; st.u64 [%rd0], %rd1; }"

static void launch_on_ids(const struct gpu *gpu, CUfunction kernel, uint64_t *ids) {
    for (uint64_t *id = ids; id < ids + BURST; id++)
        OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, gpu->stream, (void *[]){&id}, NULL));
    OK(cuStreamSynchronize(gpu->stream));
}

CASE(every_launch_has_a_grid_id_of_its_own, "APEX_LAG_US=1") {
    struct gpu gpu = open_gpu(0);
    CUlibrary library;
    CUmodule module;
    CUfunction kernels[3];
    uint64_t *ids, last = 0;
    OK(cuMemAllocHost((void **)&ids, BURST * sizeof *ids));
    OK(cuLibraryLoadData(&library, NOTE_GRID_ID, NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel((CUkernel *)&kernels[0], library, "note"));
    OK(cuKernelGetFunction(&kernels[1], (CUkernel)kernels[0]));
    OK(cuModuleLoadData(&module, NOTE_GRID_ID));
    OK(cuModuleGetFunction(&kernels[2], module, "note"));
    for (size_t round = 0; round < 30 * COUNT(kernels); round++) {
        launch_on_ids(&gpu, kernels[round % COUNT(kernels)], ids);
        for (int i = 0; i < BURST; last = ids[i++])
            CHECK(ids[i] > last);
    }
    EQUAL(COUNTER(counters.launches_batched), 0);
    until_batched(&gpu, steps);
}

/* Launches `note` from the image in a file until it is batched, or APEX has decided against it. */
SCENE(kernel_from_image) {
    static char image[1 << 16];
    struct gpu gpu = open_gpu(0);
    CUlibrary library;
    CUkernel kernel;
    uint64_t *ids;
    FILE *file = fopen(arguments[0], "r");
    CHECK(fread(image, 1, sizeof image, file) && fclose(file) == 0);
    const void *wrapper[] = {(void *)0x1466243b1, image, NULL};
    bool is_wrapped = strcmp(arguments[1], "wrapped") == 0;
    OK(cuLibraryLoadData(&library, is_wrapped ? (void *)wrapper : image, NULL, NULL, 0, NULL, NULL,
                         0));
    if (!is_wrapped)
        memset(image, 0, sizeof image);
    OK(cuLibraryGetKernel(&kernel, library, "note"));
    OK(cuMemAllocHost((void **)&ids, BURST * sizeof *ids));
    enum apex_reason last_word = arguments[2] ? APEX_NO_SCHEDULER : APEX_GRID_ID;
    while (!COUNTER(counters.launches_batched) && feature_reason(APEX_BATCH) != last_word)
        launch_on_ids(&gpu, (CUfunction)kernel, ids);
}

static size_t free_memory(void) {
    size_t bytes;
    OK(cuCtxSynchronize());
    OK(cuMemGetInfo(&bytes, NULL));
    return bytes;
}

static unsigned threads_a_block;

static void launch_one_shape(struct gpu *gpu) {
    for (int i = 0; i < BURST; i++)
        OK(cuLaunchKernel(gpu->empty, 1, 1, 1, threads_a_block, 1, 1, 0, gpu->stream, NULL, NULL));
}

CASE(graphs_take_no_free_memory, "APEX_LAG_US=1") {
    struct gpu gpu = open_gpu(0);
    size_t before = free_memory();
    uint64_t wanted = is_batching() ? 1024 : 0;
    for (threads_a_block = 1; apexSimulatorCalls("cuGraphAddKernelNode") < wanted;
         threads_a_block++)
        until_batched(&gpu, launch_one_shape);
    EQUAL(free_memory(), before);
}
