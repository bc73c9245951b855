/* Errors stay immediate, handles and attributes stay true, and a late failure stops the context. */
#include "gpu.h"

#define SHARED_LIMIT CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES

enum { LARGE_SHARED = 65536 };

static CUresult try_shape(struct gpu *gpu, unsigned grid_x, unsigned grid_y, unsigned block,
                          unsigned shared) {
    return cuLaunchKernel(gpu->empty, grid_x, grid_y, 1, block, 1, 1, shared, gpu->stream, NULL,
                          NULL);
}

CASE(each_new_shape_runs_inline_once) {
    struct gpu gpu = open_gpu(0);
    const unsigned shapes[][2] = {{1, 0}, {64, 0}, {64, 1024}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        INLINE(APEX_FIRST_USE, try_shape(&gpu, 1, 1, shapes[i][0], shapes[i][1]));
        DEFERRED(try_shape(&gpu, 1000, 7, shapes[i][0], shapes[i][1]));
    }
    verify(&gpu);
}

CASE(launch_errors_are_immediate) {
    struct gpu gpu = open_gpu(0);
    CUstream destroyed;
    OK(cuStreamCreate(&destroyed, 0));
    for (int i = 0; i < 2; i++)
        OK(cuLaunchKernel(gpu.empty, 1, 1, 1, 1, 1, 1, 0, destroyed, NULL, NULL));
    OK(cuStreamDestroy(destroyed));
    for (int i = 0; i < 2; i++) {
        hold_work(&gpu);
        EQUAL(try_shape(&gpu, 0, 1, 1, 0), CUDA_ERROR_INVALID_VALUE);
        EQUAL(try_shape(&gpu, 1U << 31, 1, 1, 0), CUDA_ERROR_INVALID_VALUE);
        EQUAL(try_shape(&gpu, 1, 65536, 1, 0), CUDA_ERROR_INVALID_VALUE);
        EQUAL(try_shape(&gpu, 1, 1, 1025, 0), CUDA_ERROR_INVALID_VALUE);
        EQUAL(try_shape(&gpu, 1, 1, 1, DEFAULT_SHARED + 1), CUDA_ERROR_INVALID_VALUE);
        EQUAL(cuLaunchKernel(gpu.step, 1, 1, 1, 1, 1, 1, 0, gpu.stream, NULL, NULL),
              CUDA_ERROR_INVALID_VALUE);
        EQUAL(cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, gpu.stream, NULL, NULL),
              CUDA_ERROR_INVALID_HANDLE);
        EQUAL(cuLaunchKernel(gpu.empty, 1, 1, 1, 1, 1, 1, 0, destroyed, NULL, NULL),
              CUDA_ERROR_INVALID_HANDLE);
        EQUAL(cuLaunchKernelEx(NULL, gpu.empty, NULL, NULL), CUDA_ERROR_INVALID_VALUE);
    }
    verify(&gpu);
}

CASE(a_grid_that_splits_a_cluster_fails_at_once) {
    struct gpu gpu = open_gpu(0);
    CUlaunchAttribute cluster = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                 .value.clusterDim = {2, 1, 1}};
    CUlaunchConfig config = {4, 1, 1, 1, 1, 1, 0, gpu.stream, &cluster, 1};
    INLINE(APEX_FIRST_USE, cuLaunchKernelEx(&config, gpu.empty, NULL, NULL));
    DEFERRED(cuLaunchKernelEx(&config, gpu.empty, NULL, NULL));
    config.gridDimX = 5;
    EQUAL(cuLaunchKernelEx(&config, gpu.empty, NULL, NULL), CUDA_ERROR_INVALID_CLUSTER_SIZE);
    verify(&gpu);
}

CASE(range_and_event_errors_are_immediate, "APEX_SIM_DEVICES=2") {
    CUevent foreign, destroyed;
    struct gpu other = open_gpu(1);
    OK(cuEventCreate(&foreign, 0));
    struct gpu gpu = open_gpu(0);
    OK(cuEventCreate(&destroyed, 0));
    OK(cuEventDestroy(destroyed));
    OK(cuMemsetD32Async(gpu.buffer, 0, BUFFER_WORDS, gpu.stream));
    QUEUED(cuMemsetD32Async(gpu.buffer, 0, BUFFER_WORDS, gpu.stream));
    EQUAL(cuMemsetD32Async(gpu.buffer, 0, BUFFER_WORDS + 1, gpu.stream), CUDA_ERROR_INVALID_VALUE);
    EQUAL(cuMemsetD32Async(gpu.buffer + 1, 0, 1, gpu.stream), CUDA_ERROR_INVALID_VALUE);
    EQUAL(cuMemsetD32Async(gpu.buffer, 0, (1ULL << 62) + 1, gpu.stream), CUDA_ERROR_INVALID_VALUE);
    EQUAL(cuMemcpyDtoDAsync(gpu.buffer, gpu.buffer + 4, 4 * BUFFER_WORDS, gpu.stream),
          CUDA_ERROR_INVALID_VALUE);
    EQUAL(cuEventRecord(foreign, gpu.stream), CUDA_ERROR_INVALID_HANDLE);
    EQUAL(cuEventRecord(destroyed, gpu.stream), CUDA_ERROR_INVALID_HANDLE);
    EQUAL(cuStreamWaitEvent(gpu.stream, destroyed, 0), CUDA_ERROR_INVALID_HANDLE);
    EQUAL(cuLaunchKernel(other.step, 1, 1, 1, 1, 1, 1, 0, gpu.stream, next_step(&other), NULL),
          CUDA_ERROR_INVALID_HANDLE);
    verify(&gpu);
}

/* Uses a kernel whose handle was `step`'s, and whose parameters are laid out differently. */
static void expect_new_layout(struct gpu *gpu, CUfunction reused) {
    CHECK(reused == gpu->step);
    struct step_struct large = {.word = gpu->word, .value = 5};
    for (uint8_t i = 0; i < 4; i++) {
        COUNTED(
            counters.launches_deferred, i > 0,
            cuLaunchKernel(reused, 1, 1, 1, 1, 1, 1, 0, gpu->stream, (void *[]){&i, &large}, NULL));
        gpu->expected = 31 * gpu->expected + 5 + i;
    }
    verify(gpu);
}

CASE(a_function_handle_is_reused_after_unload) {
    struct gpu gpu = open_gpu(0);
    CUfunction reused;
    hold_work(&gpu);
    OK(cuModuleUnload(gpu.module));
    EQUAL(cuLaunchKernel(gpu.step, 1, 1, 1, 1, 1, 1, 0, gpu.stream,
                         (void *[]){&gpu.word, &gpu.steps}, NULL),
          CUDA_ERROR_INVALID_HANDLE);
    OK(cuModuleLoadData(&gpu.module, kernels_text()));
    OK(cuModuleGetFunction(&reused, gpu.module, "step_struct"));
    expect_new_layout(&gpu, reused);
}

CASE(a_kernel_handle_is_reused_after_unload) {
    struct gpu gpu = open_gpu(0);
    CUlibrary library;
    CUkernel reused;
    OK(cuLibraryLoadData(&library, kernels_text(), NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel((CUkernel *)&gpu.step, library, "step"));
    hold_work(&gpu);
    OK(cuLibraryUnload(library));
    OK(cuLibraryLoadData(&library, kernels_text(), NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel(&reused, library, "step_struct"));
    expect_new_layout(&gpu, (CUfunction)reused);
}

static void expect_fresh_start(struct gpu *gpu) {
    CUfunction reused;
    EQUAL(launch_empty(gpu), CUDA_ERROR_INVALID_HANDLE);
    EQUAL(cuMemsetD32Async(gpu->buffer, 0, 1, NULL), CUDA_ERROR_INVALID_VALUE);
    OK(cuStreamCreate(&gpu->stream, 0));
    OK(cuMemAllocHost((void **)&gpu->word, sizeof *gpu->word));
    *gpu->word = gpu->expected = 0;
    OK(cuModuleLoadData(&gpu->module, kernels_text()));
    OK(cuModuleGetFunction(&reused, gpu->module, "step_struct"));
    expect_new_layout(gpu, reused);
}

static void hold_all_kinds(struct gpu *gpu) {
    for (int i = 0; i < 2; i++) {
        OK(cuMemsetD32Async(gpu->buffer, 0, 1, NULL));
        OK(launch_empty(gpu));
    }
    hold_work(gpu);
}

CASE(handles_are_reused_after_context_destroy) {
    CUcontext context;
    OK(cuInit(0));
    OK(cuCtxCreate(&context, NULL, 0, 0));
    struct gpu gpu = prepare_gpu();
    hold_all_kinds(&gpu);
    OK(cuCtxDestroy(context));
    OK(cuCtxCreate(&context, NULL, 0, 0));
    CHECK(context == gpu.context);
    expect_fresh_start(&gpu);
}

static void recreate_primary(CUresult (*end)(CUdevice)) {
    struct gpu gpu = open_gpu(0);
    hold_all_kinds(&gpu);
    OK(end(0));
    OK(cuDevicePrimaryCtxRetain(&gpu.context, 0));
    expect_fresh_start(&gpu);
}

CASE(handles_are_reused_after_primary_reset) { recreate_primary(cuDevicePrimaryCtxReset); }
CASE(handles_are_reused_after_primary_release) { recreate_primary(cuDevicePrimaryCtxRelease); }

CASE(attribute_changes_keep_their_place) {
    struct gpu gpu = open_gpu(0);
    int limit;
    for (int i = 0; i < 4; i++) {
        hold_work(&gpu);
        OK(cuFuncSetAttribute(gpu.empty, SHARED_LIMIT, LARGE_SHARED));
        OK(cuFuncGetAttribute(&limit, SHARED_LIMIT, gpu.empty));
        EQUAL(limit, LARGE_SHARED);
        OK(try_shape(&gpu, 1, 1, 1, LARGE_SHARED));
        DEFERRED(try_shape(&gpu, 1, 1, 1, LARGE_SHARED));
        OK(cuFuncSetAttribute(gpu.empty, SHARED_LIMIT, 1024));
        OK(cuFuncGetAttribute(&limit, SHARED_LIMIT, gpu.empty));
        EQUAL(limit, 1024);
        EQUAL(try_shape(&gpu, 1, 1, 1, LARGE_SHARED), CUDA_ERROR_INVALID_VALUE);
        EQUAL(cuFuncSetAttribute(gpu.empty, SHARED_LIMIT, 1 << 20), CUDA_ERROR_INVALID_VALUE);
    }
    verify(&gpu);
}

static void launch_large(void *data) {
    struct gpu *gpu = data;
    OK(cuCtxSetCurrent(gpu->context));
    OK(try_shape(gpu, 1, 1, 1, LARGE_SHARED));
}

/* Another thread launches on one GPU while the queue holds work for the other. */
static void raise_limit_beside_other_gpu(bool is_by_device) {
    struct gpu other = open_gpu(1), gpu = open_gpu(0);
    CUlibrary library;
    OK(cuLibraryLoadData(&library, kernels_text(), NULL, NULL, 0, NULL, NULL, 0));
    if (is_by_device)
        OK(cuLibraryGetKernel((CUkernel *)&other.empty, library, "empty"));
    for (int i = 0; i < 6; i++) {
        int limit = i % 2 ? LARGE_SHARED : 1024;
        OK(cuCtxSetCurrent(gpu.context));
        hold_work(&gpu);
        if (!is_by_device)
            OK(cuCtxSetCurrent(other.context));
        OK(is_by_device ? cuKernelSetAttribute(SHARED_LIMIT, limit, (CUkernel)other.empty, 1)
                        : cuFuncSetAttribute(other.empty, SHARED_LIMIT, limit));
        if (limit == LARGE_SHARED)
            in_thread(launch_large, &other);
        verify(&other);
        verify(&gpu);
    }
}

CASE(a_functions_attribute_is_not_held_behind_another_gpu, "APEX_SIM_DEVICES=2") {
    raise_limit_beside_other_gpu(false);
}
CASE(a_kernels_attribute_is_not_held_behind_another_gpu, "APEX_SIM_DEVICES=2") {
    raise_limit_beside_other_gpu(true);
}

CASE(a_launch_refused_for_want_of_memory_is_tried_again, "APEX_SIM_FAIL=cuLaunchKernel:3:2") {
    struct gpu gpu = open_gpu(0);
    for (int i = 0; i < HELD_LAUNCHES; i++) {
        void **parameters = next_step(&gpu);
        while (cuLaunchKernel(gpu.step, 1, 1, 1, 1, 1, 1, 0, gpu.stream, parameters, NULL))
            CHECK(!own_segment());
    }
    verify(&gpu);
    EQUAL(apexSimulatorCalls("cuLaunchKernel"), gpu.steps + 1);
    CHECK(!own_segment() || feature_reason(APEX_SUBMIT) == APEX_LOW_MEMORY);
}

CASE(a_memset_refused_for_want_of_memory_is_tried_again, "APEX_SIM_FAIL=cuMemsetD32Async:2:2") {
    struct gpu gpu = open_gpu(0);
    for (unsigned value = 1; value <= 2; value++)
        while (cuMemsetD32Async(gpu.buffer, value, 1, gpu.stream))
            CHECK(!own_segment());
    EQUAL(read_word(gpu.buffer), 2);
    CHECK(!own_segment() || feature_reason(APEX_SUBMIT) == APEX_LOW_MEMORY);
}

CASE(a_repeated_attribute_does_not_drain) {
    struct gpu gpu = open_gpu(0);
    size_t stack;
    OK(cuFuncSetAttribute(gpu.step, SHARED_LIMIT, LARGE_SHARED));
    hold_work(&gpu);
    COUNTED(counters.drains, 0, cuFuncSetAttribute(gpu.step, SHARED_LIMIT, LARGE_SHARED));
    COUNTED(counters.drains, 0, cuCtxGetLimit(&stack, CU_LIMIT_STACK_SIZE));
    DEFERRED(step(&gpu));
    verify(&gpu);
}

CASE(a_kernels_attribute_reaches_its_function) {
    struct gpu gpu = open_gpu(0);
    CUlibrary library;
    CUkernel kernel;
    OK(cuLibraryLoadData(&library, kernels_text(), NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel(&kernel, library, "empty"));
    OK(cuKernelGetFunction(&gpu.empty, kernel));
    for (int i = 0; i < 3; i++) {
        OK(cuKernelSetAttribute(SHARED_LIMIT, LARGE_SHARED, kernel, 0));
        OK(try_shape(&gpu, 1, 1, 1, LARGE_SHARED));
        DEFERRED(try_shape(&gpu, 1, 1, 1, LARGE_SHARED));
        OK(cuKernelSetAttribute(SHARED_LIMIT, 0, kernel, 0));
        EQUAL(try_shape(&gpu, 1, 1, 1, LARGE_SHARED), CUDA_ERROR_INVALID_VALUE);
    }
    verify(&gpu);
}

CASE(a_kernel_fault_stays_sticky) {
    struct gpu gpu = open_gpu(0);
    hold_work(&gpu);
    gpu.word = NULL;
    DEFERRED(step(&gpu));
    EQUAL(cuStreamSynchronize(gpu.stream), CUDA_ERROR_ILLEGAL_ADDRESS);
    EQUAL(step(&gpu), CUDA_ERROR_ILLEGAL_ADDRESS);
    EQUAL(cuMemsetD32Async(gpu.buffer, 0, 1, gpu.stream), CUDA_ERROR_ILLEGAL_ADDRESS);
}

/* The simulator fails the fourth launch, with an error that is not sticky. */
SCENE(a_queued_launch_fails) {
    const CUresult error = CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    struct gpu other = open_gpu(1), gpu = open_gpu(0);
    CUdeviceptr memory;
    size_t limit;
    DEFERRED(step(&gpu));
    uint32_t last_good = gpu.expected;
    DEFERRED(step(&gpu));
    for (int i = 0; i < HELD_LAUNCHES; i++)
        step(&gpu);
    EQUAL(cuStreamSynchronize(gpu.stream), error);
    EQUAL(step(&gpu), error);
    EQUAL(cuStreamQuery(gpu.stream), error);
    EQUAL(cuMemAlloc(&memory, 4), error);
    EQUAL(cuCtxGetLimit(&limit, CU_LIMIT_STACK_SIZE), error);
    EQUAL(cuCtxSynchronize(), error);
    EQUAL(apexSimulatorCalls("cuLaunchKernel"), 4);
    while (__atomic_load_n(gpu.word, __ATOMIC_ACQUIRE) != last_good)
        usleep(100);
    OK(cuCtxSetCurrent(other.context));
    INLINE(APEX_FAILED, step(&other));
    verify(&other);
    EQUAL(cuStreamSynchronize(gpu.stream), error);
    OK(cuDevicePrimaryCtxReset(0));
    open_gpu(0);
}
