/* Stands in for the agent of `graphs`. test_graphs.py runs each scene. */
#include "blas.h"
#include "features/graphs/agent.h"
#include "gpu.h"

#pragma weak apex_graphs_state
#pragma weak apex_graphs_report
#pragma weak apex_graphs_step_aside
#pragma weak apex_graphs_log
#pragma weak apex_graphs_take_log
#pragma weak apex_graphs_fill_stack
#pragma weak apex_graphs_stream
#pragma weak apex_graphs_own_work
#pragma weak apex_graphs_alloc
#pragma weak apex_graphs_free
#pragma weak apex_graphs_hold
#pragma weak apex_graphs_release

#define MB ((size_t)1 << 20)
enum { MAX_LOGGED = 32, GRAPH_KERNELS = 5 };

static struct gpu gpu;
static struct apex_graphs_state *state;
static CUstream own;

static void begin(void) {
    gpu = open_gpu(0);
    state = apex_graphs_state();
    own = apex_graphs_stream();
    CHECK(state->is_on && own && own == apex_graphs_stream());
}

struct log {
    size_t count;
    const struct apex_logged *entries[MAX_LOGGED];
    _Alignas(8) char bytes[8192];
};

static void take_log(struct log *log) {
    const void *data = NULL;
    size_t size = apex_graphs_take_log(&data);
    CHECK(size && size <= sizeof log->bytes);
    memcpy(log->bytes, data, size);
    log->count = 0;
    for (size_t at = 0; at < size; at += log->entries[log->count++]->size)
        log->entries[log->count] = (const void *)(log->bytes + at);
    EQUAL(apex_graphs_take_log(&data), 0);
}

static void begin_capture(void) {
    apex_graphs_own_work(1);
    OK(cuStreamBeginCapture(own, CU_STREAM_CAPTURE_MODE_RELAXED));
}

static CUgraphExec end_capture(void) {
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamEndCapture(own, &graph));
    OK(cuGraphInstantiate(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    apex_graphs_own_work(0);
    return executable;
}

static CUresult count_on(CUstream stream, CUdeviceptr word) {
    CUfunction count;
    OK(cuModuleGetFunction(&count, gpu.module, "count"));
    return cuLaunchKernel(count, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&word}, NULL);
}

static CUgraphExec capture_counting(CUdeviceptr word) {
    begin_capture();
    for (int i = 0; i < GRAPH_KERNELS; i++)
        OK(count_on(own, word));
    return end_capture();
}

static void replay(CUgraphExec executable) {
    EQUAL(apex_graphs_hold(), 1);
    OK(cuGraphLaunch(executable, gpu.stream));
    apex_graphs_release(1);
}

static handle open_blas(CUstream stream) {
    handle blas;
    OK(cublasCreate_v2(&blas));
    OK(cublasSetStream_v2(blas, stream));
    return blas;
}

static int multiply(handle blas) {
    float one = 1, *a = (float *)gpu.buffer;
    return cublasSgemm_v2(blas, 0, 0, 1, 1, 1, &one, a, 1, a, 1, &one, a + 1, 1);
}

SCENE(counts_the_programs_work) {
    begin();
    handle blas = open_blas(gpu.stream);
    uint64_t launches = state->launches, waits = state->waits;
    hold_work(&gpu);
    OK(multiply(blas));
    COUNTED(counters.blas_deferred, 1, multiply(blas));
    OK(cuMemsetD32Async(gpu.buffer, 0, 2, gpu.stream));
    OK(cuMemcpyAsync(gpu.buffer, gpu.buffer + 8, 8, gpu.stream));
    EQUAL(state->waits, waits);
    OK(cuMemcpyAsync((CUdeviceptr)gpu.flag, gpu.buffer, 4, gpu.stream));
    verify(&gpu);
    EQUAL(state->launches - launches, 1 + HELD_LAUNCHES + 2 + 3);
    EQUAL(state->waits - waits, 2);
}

SCENE(own_work_leaves_no_trace) {
    begin();
    handle blas = open_blas(gpu.stream);
    OK(multiply(blas));
    hold_work(&gpu);
    struct apex_graphs_state before = *state;
    uint64_t launches = COUNTER(counters.launches), syncs = COUNTER(counters.syncs);
    apex_graphs_own_work(1);
    apex_graphs_own_work(1);
    apex_graphs_own_work(0);
    NOT_QUEUED(step(&gpu));
    COUNTED(counters.blas_calls, 0, multiply(blas));
    verify(&gpu);
    apex_graphs_own_work(0);
    OK(count_on(own, gpu.buffer + 8));
    OK(cuStreamSynchronize(own));
    OK(memcmp(&before, state, sizeof before));
    EQUAL(COUNTER(counters.launches), launches);
    EQUAL(COUNTER(counters.syncs), syncs);
    DEFERRED(step(&gpu));
    verify(&gpu);
}

/* Eager passes the structure as parameters, and the capture packs it. */
static void issue(CUstream stream, handle blas, bool is_captured) {
    CUfunction function;
    OK(cuModuleGetFunction(&function, gpu.module, "step_struct"));
    struct {
        uint8_t small;
        struct step_struct large;
    } values = {7, {(uint32_t *)(gpu.buffer + 16), .value = 9}};
    size_t size = sizeof values;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &values, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     CU_LAUNCH_PARAM_END};
    void *parameters[] = {&values.small, &values.large};
    OK(cuLaunchKernel(function, 2, 1, 1, 1, 1, 1, 16, stream, is_captured ? NULL : parameters,
                      is_captured ? extra : NULL));
    CUlaunchAttribute priority;
    memset(&priority, is_captured, sizeof priority);
    priority.id = CU_LAUNCH_ATTRIBUTE_PRIORITY;
    priority.value.priority = 0;
    OK(cuLaunchKernelEx(&(CUlaunchConfig){1, 1, 1, 1, 1, 1, 0, stream, &priority, 1}, gpu.empty,
                        NULL, NULL));
    OK(is_captured ? cuMemcpyAsync(gpu.buffer + 32, gpu.buffer + 64, 12, stream)
                   : cuMemcpyDtoD(gpu.buffer + 96, gpu.buffer + 64, 12));
    OK(is_captured ? cuMemsetD16Async(gpu.buffer + 32, 5, 3, stream)
                   : cuMemsetD16(gpu.buffer + 96, 5, 3));
    OK(cublasSetStream_v2(blas, stream));
    OK(multiply(blas));
}

SCENE(eager_and_captured_logs_agree) {
    static struct log eager, captured;
    begin();
    handle blas = open_blas(NULL);
    issue(NULL, blas, false);
    apex_graphs_log(1);
    COUNTED(operations_queued, 0, (issue(NULL, blas, false), 0));
    take_log(&eager);
    begin_capture();
    issue(own, blas, true);
    end_capture();
    apex_graphs_log(0);
    take_log(&captured);

    const unsigned kinds[] = {APEX_LOGGED_KERNEL, APEX_LOGGED_KERNEL, APEX_LOGGED_COPY,
                              APEX_LOGGED_FILL, APEX_LOGGED_KERNEL};
    EQUAL(eager.count, COUNT(kinds));
    EQUAL(captured.count, COUNT(kinds));
    for (size_t i = 0; i < COUNT(kinds); i++) {
        const struct apex_logged *one = eager.entries[i], *other = captured.entries[i];
        CHECK(one->kind == kinds[i] && other->kind == kinds[i]);
        CHECK(!one->stream && other->stream == (uint64_t)own);
        EQUAL(one->size, other->size);
        OK(memcmp(one->what, other->what, one->size - offsetof(struct apex_logged, what)));
    }
    const struct apex_logged *first = eager.entries[0];
    const uint32_t *sizes = (const void *)(first + 1);
    OK(strcmp(first->name, "step_struct"));
    CHECK(first->parameter_count == 2 && sizes[0] == 1 && sizes[1] == 200 && first->what[2] == 16);
    EQUAL(*(const uint64_t *)(sizes + 2), 7);
    EQUAL(((const struct step_struct *)(sizes + 4))->value, 9);
    for (int i = 0; i < 4; i++)
        CHECK(first->what[i] != eager.entries[1]->what[i]);
    CHECK(eager.entries[2]->what[0] == 12 && eager.entries[3]->what[0] == 3);
}

static void do_nothing(void *unused) { (void)unused; }
static void launch_in_context(void *unused) {
    (void)unused;
    OK(cuCtxSetCurrent(gpu.context));
    OK(launch_empty(&gpu));
}

SCENE(the_log_shows_what_no_graph_may_hold) {
    static struct log log;
    begin();
    CUgraphExec executable = capture_counting(gpu.buffer);
    CUevent event;
    CUdeviceptr address;
    uint32_t pageable = 0;
    apex_graphs_log(1);
    OK(cuEventCreate(&event, 0));
    OK(cuMemAlloc(&address, 64));
    OK(cuMemFree(address));
    cuStreamQuery(gpu.stream);
    in_thread(launch_in_context, NULL);

    OK(cuEventRecord(event, gpu.stream));
    OK(cuStreamWaitEvent(gpu.stream, event, 0));
    OK(cuEventSynchronize(event));
    OK(cuMemcpyHtoDAsync(gpu.buffer, &pageable, 4, gpu.stream));
    OK(cuMemcpyAsync(gpu.buffer, (CUdeviceptr)gpu.flag, 4, gpu.stream));
    OK(cuMemsetD32Async((CUdeviceptr)gpu.flag, 0, 1, gpu.stream));
    OK(cuLaunchHostFunc(gpu.stream, do_nothing, NULL));
    OK(cuGraphLaunch(executable, gpu.stream));
    OK(cuMemAllocAsync(&address, 64, gpu.stream));
    OK(cuMemFreeAsync(address, gpu.stream));
    CHECK(cuLaunchKernel(gpu.empty, 0, 1, 1, 1, 1, 1, 0, gpu.stream, NULL, NULL));
    OK(cuCtxSynchronize());
    apex_graphs_log(0);
    OK(launch_empty(&gpu));
    take_log(&log);
    EQUAL(log.count, 12);
    for (size_t i = 0; i < log.count; i++)
        EQUAL(log.entries[i]->kind, APEX_LOGGED_OTHER);
    OK(strcmp(log.entries[0]->name, "cuEventRecord"));
}

SCENE(replays_are_queued_and_count_as_their_kernels) {
    begin();
    OK(cuMemsetD32(gpu.buffer, 0, 1));
    CUgraphExec executable = capture_counting(gpu.buffer);
    uint64_t issued = state->launches, launches = COUNTER(counters.launches);
    COUNTED(operations_queued, 0, (replay(executable), 0));
    for (int i = 0; i < 3; i++)
        COUNTED(operations_queued, 1, (replay(executable), 0));
    OK(cuGraphExecDestroy(executable));
    EQUAL(state->launches, issued);
    EQUAL(COUNTER(counters.launches) - launches, 4 * GRAPH_KERNELS);
    EQUAL(COUNTER(counters.launches_replayed), 4 * GRAPH_KERNELS);
    EQUAL(COUNTER(counters.calls_replayed), 4);
    EQUAL(COUNTER(counters.graph_launches), 0);
    EQUAL(feature_reason(APEX_GRAPHS), APEX_ACTIVE);
    EQUAL(read_word(gpu.buffer), 4 * GRAPH_KERNELS);

    /* The program's own graph may get the same handle. */
    CUgraph graph;
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(launch_empty(&gpu));
    OK(cuStreamEndCapture(gpu.stream, &graph));
    OK(cuGraphInstantiate(&executable, graph, 0));
    COUNTED(counters.graph_launches, 1, cuGraphLaunch(executable, gpu.stream));
}

/* Steps of 700 kernels that the host runs far ahead with, and every 50th eagerly. */
SCENE(trains) {
    enum { STEPS = 200, EAGER_STEPS = 10, MODEL_KERNELS = 700 };
    begin();
    CUgraphExec executable = NULL;
    for (int i = 0; i < STEPS; i++) {
        bool is_eager = i < EAGER_STEPS || i % 50 == 0;
        if (i == EAGER_STEPS)
            begin_capture();
        for (int j = 0; j < MODEL_KERNELS && (is_eager || i == EAGER_STEPS); j++) {
            CUstream stream = is_eager ? gpu.stream : own;
            OK(j ? cuLaunchKernel(gpu.empty, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL)
                 : count_on(stream, gpu.buffer));
        }
        if (i == EAGER_STEPS)
            executable = end_capture();
        if (!is_eager)
            replay(executable);
        OK(step(&gpu));
    }
    apex_graphs_report("model.py:7 runs eagerly: it prints");
    verify(&gpu);
}

/* Nearly all of its time is the wait for a graph, which is the agent's or the program's. */
SCENE(waits_for_a_long_graph) {
    begin();
    CUstream stream = arguments[0] ? own : gpu.stream;
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    for (int i = 0; i < 3000; i++)
        OK(count_on(stream, gpu.buffer));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiate(&executable, graph, 0));
    for (int i = 0; i < 300; i++) {
        apex_graphs_hold();
        OK(cuGraphLaunch(executable, gpu.stream));
        apex_graphs_release(stream == own);
        for (int j = 0; j < 30; j++)
            OK(step(&gpu));
        verify(&gpu);
    }
    puts(feature_reason(APEX_SUBMIT) == APEX_GPU_BOUND ? "GPU-bound" : "not");
}

static size_t free_memory(void) {
    size_t free_bytes, total;
    OK(cuMemGetInfo(&free_bytes, &total));
    return free_bytes;
}

SCENE(pools_keep_to_their_limit) {
    begin();
    size_t before = free_memory();
    state->memory_limit = 6 * MB;
    begin_capture();
    void *first = apex_graphs_alloc(4 * MB, 0, own);
    CHECK(first && !apex_graphs_alloc(4 * MB, 0, own));
    void *second = apex_graphs_alloc(2 * MB, 0, own);
    EQUAL(state->memory_bytes, 6 * MB);
    apex_graphs_free(second, 2 * MB, 0, own);
    end_capture();
    EQUAL(free_memory(), before);
    for (int i = 0; i < 4; i++)
        OK(cuMemsetD32Async((CUdeviceptr)first, 1, 1, gpu.stream));
    apex_graphs_free(first, 4 * MB, 0, own);
    EQUAL(state->memory_bytes, 0);
    verify(&gpu);
}

static bool is_holding;
static void hold_briefly(void *unused) {
    (void)unused;
    EQUAL(apex_graphs_hold(), 1);
    __atomic_store_n(&is_holding, true, __ATOMIC_RELEASE);
    usleep(50000);
    __atomic_store_n(&is_holding, false, __ATOMIC_RELEASE);
    apex_graphs_release(0);
}

/* With 64 MB. */
SCENE(the_program_gets_the_pools_memory) {
    begin();
    void *pool = apex_graphs_alloc(40 * MB, 0, own);
    CUgraphExec executable = capture_counting((CUdeviceptr)pool);
    CUdeviceptr address = 0;
    EQUAL(cuMemAlloc(&address, 100 * MB), CUDA_ERROR_OUT_OF_MEMORY);
    EQUAL(apex_graphs_hold(), 1);
    EQUAL(cuMemAlloc(&address, 40 * MB), CUDA_ERROR_OUT_OF_MEMORY);
    apex_graphs_release(0);
    CHECK(state->is_on);

    pthread_t holder = start_thread(hold_briefly, NULL);
    while (!__atomic_load_n(&is_holding, __ATOMIC_ACQUIRE))
        usleep(100);
    for (int i = 0; i < 4; i++)
        replay(executable);
    OK(cuMemAlloc(&address, 40 * MB));
    CHECK(!__atomic_load_n(&is_holding, __ATOMIC_ACQUIRE));
    pthread_join(holder, NULL);
    CHECK(address != (CUdeviceptr)pool);
    CHECK(!state->is_on && !state->memory_bytes && !apex_graphs_hold());
    EQUAL(feature_reason(APEX_GRAPHS), APEX_MEMORY_RETURNED);
    apex_graphs_free(pool, 40 * MB, 0, own);
    OK(cuMemsetD32(address, 3, 1));
    EQUAL(read_word(address), 3);
}

static bool has_synchronized;
static void synchronize_context(void *unused) {
    (void)unused;
    OK(cuCtxSetCurrent(gpu.context));
    OK(cuCtxSynchronize());
    __atomic_store_n(&has_synchronized, true, __ATOMIC_RELEASE);
}

static void count_as_autograd(void *unused) {
    (void)unused;
    OK(cuCtxSetCurrent(gpu.context));
    OK(count_on(own, gpu.buffer));
}

SCENE(other_threads_wait_for_a_capture) {
    begin();
    OK(cuMemsetD32(gpu.buffer, 0, 1));
    begin_capture();
    pthread_t other = start_thread(synchronize_context, NULL);
    usleep(50000);
    in_thread(count_as_autograd, NULL);
    CHECK(!__atomic_load_n(&has_synchronized, __ATOMIC_ACQUIRE));
    CUgraphExec executable = end_capture();
    pthread_join(other, NULL);
    COUNTED(counters.launches_replayed, 1, (replay(executable), 0));
    EQUAL(read_word(gpu.buffer), 1);
    hold_work(&gpu);
    verify(&gpu);
}

SCENE(a_capture_that_waits_for_the_other_thread_fails) {
    begin();
    OK(cuMemsetD32(gpu.buffer, 0, 1));
    begin_capture();
    OK(count_on(own, gpu.buffer));
    in_thread(synchronize_context, NULL);
    EQUAL(count_on(own, gpu.buffer), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CUgraph graph;
    EQUAL(cuStreamEndCapture(own, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    apex_graphs_own_work(0);
    EQUAL(read_word(gpu.buffer), 0);
    hold_work(&gpu);
    replay(capture_counting(gpu.buffer));
    EQUAL(read_word(gpu.buffer), GRAPH_KERNELS);
}

__attribute__((no_sanitize("address", "thread"))) static void fill_and_look(size_t depth) {
    apex_graphs_fill_stack(0xa5);
    EQUAL(*((volatile uint8_t *)__builtin_frame_address(0) - depth), 0xa5);
}

static void *fill_small_stack(void *unused) {
    fill_and_look(8 << 10);
    return unused;
}

SCENE(the_stack_is_filled_as_far_as_it_goes) {
    fill_and_look(63 << 10);
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 48 << 10);
    OK(pthread_create(&thread, &attributes, fill_small_stack, NULL));
    pthread_join(thread, NULL);
}

SCENE(a_child_has_it_off) {
    begin();
    pid_t child = fork();
    if (!child)
        _exit(state->is_on || apex_graphs_hold() || apex_graphs_alloc(2 * MB, 0, own));
    wait_for_success(child);
    CHECK(state->is_on);
}

SCENE(reports) {
    begin();
    apex_graphs_report("first");
    apex_graphs_report(arguments[0]);
    if (arguments[1])
        apex_graphs_step_aside(arguments[1]);
    EQUAL(state->is_on, !arguments[1]);
}

SCENE(is_off) {
    gpu = open_gpu(0);
    if (arguments[0])
        meet_test();
    CHECK(!apex_graphs_hold() && !apex_graphs_state()->is_on && !apex_graphs_stream());
}
