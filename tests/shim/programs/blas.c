/* Matrix calls. Each case prints its results, which must be those of the plain run. */
#include "blas.h"
#include "gpu.h"

#define BLAS_DEFERRED(call) COUNTED(counters.blas_deferred, 1, call)
#define BLAS_INLINE(call) COUNTED(counters.blas_deferred, 0, call)
/* Every round but the first repeats calls that have succeeded before. */
#define DEFERRED_AFTER(round, call) COUNTED(counters.blas_deferred, (round) > 0, call)

static struct gpu gpu;
static handle blas;
static float *a, *c, *scalars;

static void open_blas(void) {
    gpu = open_gpu(0);
    OK(cuMemAllocHost((void **)&a, 1024));
    c = a + 64;
    scalars = a + 128;
    *a = 3;
    *c = 1;
    for (int i = 0; i < 128; i++)
        scalars[i] = (float)i + 2;
    OK(cublasCreate_v2(&blas));
    OK(cublasSetStream_v2(blas, gpu.stream));
}

/* c = 9 alpha - c, plus the handle's settings. The scalars are wiped as soon as it returns. */
static int multiply(float alpha) {
    float beta = -1;
    int status = cublasSgemm_v2(blas, 0, 0, 1, 1, 1, &alpha, a, 1, a, 1, &beta, c, 1);
    explicit_bzero(&alpha, sizeof alpha);
    explicit_bzero(&beta, sizeof beta);
    return status;
}

static void hold_products(void) {
    OK(multiply(2));
    hold_work(&gpu);
    for (int i = 0; i < 3; i++)
        BLAS_DEFERRED(multiply((float)(i * i + 3)));
}

static void show(void) {
    OK(cuCtxSynchronize());
    EQUAL(*gpu.word, gpu.expected);
    printf("%g\n", *c);
}

CASE(scalars_are_copied) {
    open_blas();
    hold_products();
    show();
    EQUAL(*c, 9 * (7 - 4 + 3 - 2) + 1);
    EQUAL(COUNTER(counters.launches), own_segment() ? apexSimulatorCalls("cuLaunchKernel") : 0);
    EQUAL(COUNTER(counters.blas_calls), own_segment() ? 4 : 0);
}

CASE(the_compute_type_sizes_the_scalars) {
    open_blas();
    for (int round = 0; round < 4; round++) {
        double alpha = 2.5 + round * round, beta = -1;
        hold_work(&gpu);
        DEFERRED_AFTER(round, cublasGemmEx(blas, 0, 0, 1, 1, 1, &alpha, a, 0, 1, a, 0, 1, &beta, c,
                                           0, 1, COMPUTE_64F, -1));
        explicit_bzero(&alpha, sizeof alpha);
    }
    show();
}

CASE(device_scalars_are_read_in_stream_order) {
    open_blas();
    float *on_device = (float *)gpu.buffer;
    OK(cuMemsetD32Async(gpu.buffer, 0xbf800000, BUFFER_WORDS, gpu.stream)); /* -1 */
    for (int round = 0; round < 4; round++) {
        hold_products();
        OK(cublasSetPointerMode_v2(blas, POINTERS_ON_DEVICE));
        QUEUED(cuMemsetD32Async(gpu.buffer, 0x40000000 + (round << 23), 1, gpu.stream));
        DEFERRED_AFTER(
            round, cublasSgemm_v2(blas, 0, 0, 1, 1, 1, on_device, a, 1, a, 1, on_device + 1, c, 1));
        OK(cublasSetPointerMode_v2(blas, POINTERS_ON_HOST));
        show();
    }
}

CASE(settings_keep_their_place) {
    open_blas();
    for (int round = 0; round < 3; round++) {
        int mode;
        hold_products();
        COUNTED(operations_queued, round > 0, cublasSetMathMode(blas, 3));
        OK(cublasGetMathMode(blas, &mode));
        EQUAL(mode, 3);
        OK(multiply(5));
        OK(cublasSetWorkspace_v2(blas, (void *)gpu.buffer, 100));
        OK(multiply(6));
        OK(cublasSetStream_v2(blas, gpu.stream)); /* and with it the default workspace */
        OK(cublasSetMathMode(blas, 0));
        OK(cublasGetMathMode(blas, &mode));
        EQUAL(mode, 0);
        OK(multiply(7));
        show();
    }
}

CASE(the_stream_changes_in_order, "APEX_SIM_SEED=1") {
    open_blas();
    CUstream streams[2] = {gpu.stream}, seen;
    CUevent event;
    OK(cuStreamCreate(&streams[1], CU_STREAM_NON_BLOCKING));
    OK(cuEventCreate(&event, 0));
    for (int i = 1; i <= 4; i++) {
        hold_products();
        OK(cuEventRecord(event, gpu.stream));
        gpu.stream = streams[i % 2];
        OK(cublasSetStream_v2(blas, gpu.stream));
        OK(cublasGetStream_v2(blas, &seen));
        CHECK(seen == gpu.stream);
        OK(cuStreamWaitEvent(gpu.stream, event, 0));
    }
    show();
}

CASE(other_calls_see_queued_ones) {
    open_blas();
    for (int round = 0; round < 3; round++) {
        hold_products();
        OK(cublasSscal_v2(blas, 1, &(float){3}, c, 1));
    }
    hold_products();
    OK(cublasDestroy_v2(blas));
    show();
}

CASE(a_new_handle_inherits_nothing) {
    open_blas();
    for (int round = 0; round < 3; round++) {
        int mode;
        OK(cublasSetMathMode(blas, 3));
        hold_products();
        OK(cublasDestroy_v2(blas));
        OK(cublasCreate_v2(&blas));
        OK(cublasGetMathMode(blas, &mode));
        EQUAL(mode, 0);
        OK(cublasSetStream_v2(blas, gpu.stream));
        BLAS_INLINE(multiply(2));
    }
    show();
}

CASE(errors_are_immediate) {
    open_blas();
    const float alpha = 2, beta = -1, *misaligned = (float *)((char *)a + 2);
    for (int round = 0; round < 2; round++) {
        hold_products();
        EQUAL(cublasSgemm_v2(blas, 0, 0, 1, 1, 1, &alpha, a, 0, a, 1, &beta, c, 1), INVALID_VALUE);
        EQUAL(cublasSgemm_v2(blas, 0, 0, -1, 1, 1, &alpha, a, 1, a, 1, &beta, c, 1), INVALID_VALUE);
        EQUAL(cublasSgemm_v2(blas, 0, 0, 1, 1, 1, NULL, a, 1, a, 1, &beta, c, 1), INVALID_VALUE);
        EQUAL(cublasSgemm_v2(blas, 0, 0, 1, 1, 1, &alpha, a, 1, a, 1, &beta, NULL, 1),
              INVALID_VALUE);
        EQUAL(cublasSgemm_v2(blas, 0, 0, 1, 1, 1, &alpha, misaligned, 1, a, 1, &beta, c, 1),
              NOT_SUPPORTED);
        EQUAL(cublasSgemm_v2(NULL, 0, 0, 1, 1, 1, &alpha, a, 1, a, 1, &beta, c, 1),
              NOT_INITIALIZED);
        EQUAL(cublasSetMathMode(blas, 99), INVALID_VALUE);
        OK(cublasSetWorkspace_v2(blas, (void *)gpu.buffer, 8));
        EQUAL(cublasSetWorkspace_v2(blas, (void *)(gpu.buffer + 16), 8), INVALID_VALUE);
    }
    show();
}

CASE(a_destroyed_stream_fails_at_once) {
    open_blas();
    hold_products();
    OK(cuStreamDestroy(gpu.stream));
    EQUAL(multiply(2), EXECUTION_FAILED);
    show();
}

CASE(a_call_that_waits_is_never_deferred) {
    open_blas();
    for (int round = 0; round < 5; round++) {
        hold_work(&gpu);
        BLAS_INLINE(cublasSgemm_v2(blas, OPERATION_THAT_WAITS, 0, 1, 1, 1, &(float){2}, a, 1, a, 1,
                                   &(float){2}, c, 1));
        printf("%g\n", *c);
    }
}

CASE(a_capture_gets_the_kernels) {
    CUgraph graph;
    CUgraphExec executable;
    open_blas();
    hold_products();
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    BLAS_INLINE(multiply(11));
    OK(cuStreamEndCapture(gpu.stream, &graph));
    show();
    OK(cuGraphInstantiate(&executable, graph, 0));
    OK(cuGraphLaunch(executable, gpu.stream));
    hold_products();
    show();
}

static void capture_while_releasing(void *other) {
    CUstream stream = ((struct gpu *)other)->stream;
    CUgraph graph;
    OK(cuCtxSetCurrent(gpu.context));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    release(&gpu);
    while (COUNTER(operations_submitted) < COUNTER(operations_queued))
        usleep(100);
    OK(cuStreamEndCapture(stream, &graph));
}

static int multiply_with(int operation) {
    return cublasSgemm_v2(blas, operation, 0, 1, 1, 1, &(float){2}, a, 1, a, 1, &(float){2}, c, 1);
}

CASE(a_queued_call_spoils_no_later_capture, "APEX_SIM_QUEUE_DEPTH=4") {
    struct gpu other = open_gpu(0);
    open_blas();
    OK(multiply_with(OPERATION_THAT_ASKS));
    OK(multiply_with(OPERATION_THAT_ASKS));
    block_stream(&gpu);
    /* Only the shim can take more launches than the driver's queue holds. */
    for (int i = 0; own_segment() && i < HELD_LAUNCHES; i++)
        DEFERRED(step(&gpu));
    BLAS_DEFERRED(multiply_with(OPERATION_THAT_ASKS));
    in_thread(capture_while_releasing, &other);
    show();
}

CASE(a_free_inside_a_queued_call_ends_the_pool) {
    open_blas();
    BLAS_INLINE(multiply_with(OPERATION_THAT_FREES));
    OK(multiply_with(OPERATION_THAT_SPLITS));
    BLAS_DEFERRED(multiply_with(OPERATION_THAT_FREES));
    show();
    CHECK(!own_segment() || feature_reason(APEX_POOL) == APEX_BYPASSED);
}

static void use_handle_from_thread(void *mode) {
    OK(cuCtxSetCurrent(gpu.context));
    OK(cublasSetMathMode(blas, *(int *)mode));
    hold_products();
}

CASE(a_handle_passes_between_threads) {
    open_blas();
    for (int round = 0; round < 4; round++) {
        in_thread(use_handle_from_thread, &(int){round % 2});
        BLAS_DEFERRED(multiply(9));
    }
    show();
}

CASE(an_unknown_function_sees_queued_calls) {
    open_blas();
    int (*set_offset)(handle, int) =
        dlsym(open_library("libcublas.so.13", 0), "cublasFutureSetOffset");
    hold_products();
    for (int round = 1; round < 4; round++) {
        OK(set_offset(blas, 100 * round));
        hold_work(&gpu);
        BLAS_INLINE(multiply(2));
    }
    show();
}

static void expect_blas_off(enum apex_reason reason) {
    for (int round = 0; round < 3; round++) {
        hold_work(&gpu);
        BLAS_INLINE(multiply((float)round + 2));
    }
    show();
    CHECK(!own_segment() || feature_reason(APEX_BLAS) == reason);
}

static void use_other_library(const char *name, bool is_deferred) {
    open_blas();
    hold_products();
    void *library = open_library(name, 0);
    int (*create)(handle *, CUstream) = dlsym(library, "user_create");
    int (*multiply_there)(handle, float, float *, float *) = dlsym(library, "user_multiply");
    static handle other;
    OK(create(&other, gpu.stream));
    for (int round = 0; round < 3; round++) {
        OK(multiply(5));
        COUNTED(counters.blas_deferred, is_deferred && round,
                multiply_there(other, (float)round + 2, a, c));
    }
    show();
}

CASE(two_major_versions_each_get_their_own_calls) { use_other_library("libblas_user12.so", true); }

CASE(an_unknown_major_version_is_left_alone) {
    use_other_library("libblas_user14.so", false);
    expect_blas_off(APEX_BYPASSED);
}

CASE(an_unknown_import_turns_blas_off) {
    use_other_library("libblas_future.so", false);
    expect_blas_off(APEX_BYPASSED);
}

CASE(found_by_dlvsym) {
    void *own = open_library("libcublas.so.13", 0);
    CHECK(dlvsym(own, "cublasSgemm_v2", "libcublas.so.13") == cublasSgemm_v2);
    CHECK(dlvsym(RTLD_DEFAULT, "cublasSgemm_v2", "libcublas.so.13") == cublasSgemm_v2);
}

CASE(a_library_is_closed_with_calls_queued) {
    open_blas();
    void *library = open_library("libblas_user12.so", 0);
    int (*create)(handle *, CUstream) = dlsym(library, "user_create");
    int (*multiply_there)(handle, float, float *, float *) = dlsym(library, "user_multiply");
    static handle other;
    OK(create(&other, gpu.stream));
    for (int round = 0; round < HELD_LAUNCHES; round++)
        COUNTED(counters.blas_deferred, round > 0, multiply_there(other, 2, a, c));
    OK(dlclose(library));
    show();
}

CASE(disabled, "APEX_DISABLE=blas") {
    open_blas();
    expect_blas_off(APEX_DISABLED);
}

CASE(logging_turns_blas_off) {
    open_blas();
    hold_products();
    OK(cublasSetLoggerCallback(NULL));
    expect_blas_off(APEX_LOGGING);
}

CASE(a_linked_profiler_turns_everything_off) {
    int cuptiSubscribe(void);
    open_blas();
    hold_products();
    OK(cuptiSubscribe());
    DRAINED();
    INLINE(APEX_PROFILER, multiply(2));
    show();
}

/* The simulator fails the third launch. */
SCENE(a_queued_product_fails) {
    open_blas();
    BLAS_INLINE(multiply(2));
    BLAS_DEFERRED(multiply(3));
    EQUAL(cuStreamSynchronize(gpu.stream), CUDA_ERROR_LAUNCH_FAILED);
    EQUAL(multiply(4), EXECUTION_FAILED);
    EQUAL(apexSimulatorCalls("cuLaunchKernel"), 3);
}

static handle lt;

struct plan {
    descriptor operation, layout;
};

static struct plan make_plan(int64_t stride) {
    struct plan plan;
    if (!lt)
        OK(cublasLtCreate(&lt));
    OK(cublasLtMatmulDescCreate(&plan.operation, COMPUTE_32F, REAL_32F));
    OK(cublasLtMatrixLayoutCreate(&plan.layout, REAL_32F, 1, 1, stride));
    return plan;
}

static void destroy_plan(struct plan plan) {
    OK(cublasLtMatmulDescDestroy(plan.operation));
    OK(cublasLtMatrixLayoutDestroy(plan.layout));
}

static int run_plan(struct plan plan, float alpha, uint64_t algorithm_offset) {
    struct algorithm algorithm = {.data[7] = algorithm_offset};
    int status =
        cublasLtMatmul(lt, plan.operation, &alpha, a, plan.layout, a, plan.layout, &(float){-1}, c,
                       plan.layout, c, plan.layout, &algorithm, NULL, 0, gpu.stream);
    explicit_bzero(&algorithm, sizeof algorithm);
    explicit_bzero(&alpha, sizeof alpha);
    return status;
}

CASE(descriptors_are_destroyed_while_queued, "APEX_LAG_US=20") {
    open_blas();
    for (int round = 0; round < 601; round++) {
        struct plan plan = make_plan(1);
        DEFERRED_AFTER(round, run_plan(plan, (float)(round % 7 + 2), 1000));
        destroy_plan(plan);
    }
    OK(cublasLtDestroy(lt));
    show();
}

CASE(descriptors_change_while_queued) {
    open_blas();
    struct plan plan = make_plan(1);
    for (int round = 0; round < 6; round++) {
        float *bias = &scalars[1 + 2 * round * round];
        int transpose = round % 2;
        OK(cublasLtMatmulDescSetAttribute(plan.operation, MATMUL_BIAS, &bias, sizeof bias));
        OK(cublasLtMatmulDescSetAttribute(plan.operation, MATMUL_TRANSPOSE_A, &transpose,
                                          sizeof transpose));
        hold_work(&gpu);
        DEFERRED_AFTER(round - 1, run_plan(plan, 2, 0));
    }
    destroy_plan(plan);
    show();
}

CASE(descriptor_errors_are_immediate) {
    open_blas();
    struct plan plan = make_plan(1), invalid = make_plan(0);
    for (int round = 0; round < 3; round++) {
        OK(cublasLtMatrixLayoutSetAttribute(plan.layout, LAYOUT_STRIDE, &(int64_t){1}, 8));
        hold_work(&gpu);
        DEFERRED_AFTER(round, run_plan(plan, (float)round + 2, 0));
        EQUAL(run_plan(invalid, 2, 0), INVALID_VALUE);
        OK(cublasLtMatrixLayoutSetAttribute(plan.layout, LAYOUT_STRIDE, &(int64_t){0}, 8));
        EQUAL(run_plan(plan, 2, 0), INVALID_VALUE);
    }
    EQUAL(cublasLtMatmulDescSetAttribute(plan.operation, -1, &(int){0}, 4), INVALID_VALUE);
    destroy_plan(plan);
    destroy_plan(invalid);
    show();
}

CASE(heuristics_follow_the_descriptors) {
    open_blas();
    descriptor preference;
    OK(cublasLtMatmulPreferenceCreate(&preference));
    for (int round = 0; round < 12; round++) {
        struct plan plan = make_plan(round % 3);
        struct heuristic result = {};
        int transpose = round % 2, found = 0;
        OK(cublasLtMatmulDescSetAttribute(plan.operation, MATMUL_TRANSPOSE_A, &transpose,
                                          sizeof transpose));
        int status = cublasLtMatmulAlgoGetHeuristic(lt, plan.operation, plan.layout, plan.layout,
                                                    plan.layout, plan.layout, preference, 1,
                                                    &result, &found);
        printf("%d %d %lu\n", status, found, result.algorithm.data[7]);
        destroy_plan(plan);
    }
    OK(cublasLtMatmulPreferenceDestroy(preference));
}

static void expect_device(int expected) {
    for (int i = 0; i < 3; i++) {
        int device = -1;
        OK(cudaGetDevice(&device));
        EQUAL(device, expected);
    }
}

CASE(get_device_is_answered_from_a_cache) {
    OK(cudaSetDevice(0));
    expect_device(0);
    EQUAL(runtime_calls, own_segment() ? 1 : 3);
    EQUAL(cudaGetDevice(NULL), 1);
}

CASE(the_only_device_needs_no_context) {
    OK(cudaSetDevice(0));
    expect_device(0);
    OK(cuCtxSetCurrent(NULL));
    uint64_t calls = apexSimulatorCalls(NULL);
    expect_device(0);
    EQUAL(apexSimulatorCalls(NULL) == calls, own_segment() != NULL);
    pid_t child = fork();
    if (child == 0) {
        runtime_calls = 0;
        expect_device(0);
        _exit(runtime_calls != 3);
    }
    wait_for_success(child);
}

CASE(get_device_follows_contexts, "APEX_SIM_DEVICES=3") {
    CUcontext first, second;
    expect_device(0);
    OK(cudaSetDevice(1));
    expect_device(1);
    OK(cuCtxCreate(&first, NULL, 0, 2));
    expect_device(2);
    OK(cuCtxDestroy(first));
    OK(cuCtxCreate(&second, NULL, 0, 0));
    CHECK(first == second);
    expect_device(0);
    OK(cuCtxPopCurrent(NULL));
    expect_device(1);
    OK(cuCtxSetCurrent(NULL));
    expect_device(0);
}

static void switch_devices(void *first) {
    expect_device(0);
    for (int i = *(int *)first; i < 200; i++) {
        OK(cudaSetDevice(i % 3));
        expect_device(i % 3);
    }
}

CASE(get_device_is_per_thread, "APEX_SIM_DEVICES=3") {
    OK(cudaSetDevice(2));
    expect_device(2);
    pthread_t other = start_thread(switch_devices, &(int){1});
    in_thread(switch_devices, &(int){0});
    OK(pthread_join(other, NULL));
    expect_device(2);
}
