/* What travels in the queue, and what drains it. */
#include "gpu.h"

CASE(arguments_are_copied) {
    struct gpu gpu = open_gpu(0);
    CUfunction function;
    OK(cuModuleGetFunction(&function, gpu.module, "step_struct"));
    for (uint8_t i = 0; i < HELD_LAUNCHES; i++) {
        struct step_struct *large = calloc(1, sizeof *large);
        *large = (struct step_struct){.word = gpu.word, .value = 1000U * i};
        COUNTED(
            counters.launches_deferred, i > 0,
            cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, gpu.stream, (void *[]){&i, large}, NULL));
        memset(large, 0xff, sizeof *large);
        free(large);
        gpu.expected = 31 * gpu.expected + 1001U * i;
    }
    verify(&gpu);
}

CASE(packed_arguments_and_attributes_are_copied) {
    struct gpu gpu = open_gpu(0);
    for (int i = 0; i < HELD_LAUNCHES; i++) {
        next_step(&gpu);
        struct {
            uint32_t *word, value;
        } packed = {gpu.word, gpu.steps};
        size_t size = 12;
        void *extra[] = {CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_BUFFER_POINTER,
                         &packed, CU_LAUNCH_PARAM_END};
        CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_PRIORITY};
        CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, gpu.stream, &attribute, 1};
        COUNTED(counters.launches_deferred, i > 0,
                cuLaunchKernelEx(&config, gpu.step, NULL, extra));
        explicit_bzero(&packed, sizeof packed);
        explicit_bzero(&config, sizeof config);
        explicit_bzero(&size, sizeof size);
    }
    verify(&gpu);
}

CASE(library_kernels_are_deferred) {
    struct gpu gpu = open_gpu(0);
    CUlibrary library;
    OK(cuLibraryLoadData(&library, kernels_text(), NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel((CUkernel *)&gpu.step, library, "step"));
    hold_work(&gpu);
    verify(&gpu);
}

CASE(memsets_copies_and_events_share_the_queue) {
    struct gpu gpu = open_gpu(0);
    CUevent event;
    OK(cuMemsetD32Async(gpu.buffer, 0, BUFFER_WORDS, gpu.stream));
    OK(cuEventCreate(&event, 0));
    hold_work(&gpu);
    uint32_t three = 3;
    QUEUED(cuMemsetD32Async(gpu.buffer, 2, 1, gpu.stream));
    QUEUED(cuLaunchKernel(gpu.step, 1, 1, 1, 1, 1, 1, 0, gpu.stream,
                          (void *[]){&gpu.buffer, &three}, NULL));
    QUEUED(cuMemcpyDtoDAsync(gpu.buffer + 4, gpu.buffer, 4, gpu.stream));
    QUEUED(cuMemsetD8Async(gpu.buffer, 9, 4, gpu.stream));
    QUEUED(cuEventRecord(event, gpu.stream));
    QUEUED(cuStreamWaitEvent(gpu.stream, event, 0));
    OK(cuEventDestroy(event));
    EQUAL(read_word(gpu.buffer + 4), 65);
    EQUAL(read_word(gpu.buffer), 0x09090909);
    verify(&gpu);
}

CASE(another_stream_waits_for_a_queued_event, "APEX_SIM_SEED=1") {
    struct gpu gpu = open_gpu(0);
    CUstream streams[2] = {gpu.stream};
    CUevent event;
    OK(cuStreamCreate(&streams[1], CU_STREAM_NON_BLOCKING));
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    for (int i = 1; i <= 4; i++) {
        hold_work(&gpu);
        QUEUED(cuEventRecord(event, gpu.stream));
        gpu.stream = streams[i % 2];
        OK(cuStreamWaitEvent(gpu.stream, event, 0));
    }
    verify(&gpu);
}

CASE(the_legacy_stream_orders_blocking_streams, "APEX_SIM_SEED=1") {
    struct gpu gpu = open_gpu(0);
    CUstream streams[2] = {};
    OK(cuStreamCreate(&streams[1], 0));
    for (int i = 0; i < 4; i++) {
        gpu.stream = streams[i % 2];
        hold_work(&gpu);
    }
    gpu.stream = NULL;
    verify(&gpu);
}

static void hold_work_in_thread(void *gpu) {
    OK(cuCtxSetCurrent(((struct gpu *)gpu)->context));
    hold_work(gpu);
}

CASE(threads_share_one_order) {
    struct gpu gpu = open_gpu(0);
    for (int i = 0; i < 3; i++) {
        in_thread(hold_work_in_thread, &gpu);
        DEFERRED(step(&gpu));
    }
    in_thread(hold_work_in_thread, &gpu);
    verify(&gpu);
}

CASE(each_context_keeps_its_own_legacy_stream, "APEX_SIM_DEVICES=2") {
    struct gpu gpus[] = {open_gpu(0), open_gpu(1)};
    for (int i = 0; i < 6; i++) {
        struct gpu *gpu = &gpus[i % 2];
        gpu->stream = NULL;
        OK(cuCtxSetCurrent(gpu->context));
        (i < 4 ? hold_work : verify)(gpu);
    }
}

CASE(other_stream_work_drains_first) {
    struct gpu gpu = open_gpu(0);
    hold_work(&gpu);
    NOT_QUEUED(cuStreamWriteValue32(gpu.stream, (CUdeviceptr)gpu.word, gpu.expected = 7, 0));
    verify(&gpu);
}

CASE(a_free_waits_for_queued_work) {
    struct gpu gpu = open_gpu(0);
    OK(cuMemsetD32Async(gpu.buffer, 0, BUFFER_WORDS, gpu.stream));
    hold_work(&gpu);
    QUEUED(cuMemsetD32Async(gpu.buffer, 1, BUFFER_WORDS, gpu.stream));
    OK(cuMemFree(gpu.buffer));
    EQUAL(*gpu.word, gpu.expected);
    EQUAL(cuMemsetD32Async(gpu.buffer, 1, 1, gpu.stream), CUDA_ERROR_INVALID_VALUE);
    verify(&gpu);
}

CASE(queries_see_queued_work) {
    struct gpu gpu = open_gpu(0);
    CUevent start, end;
    float time;
    OK(cuEventCreate(&start, 0));
    OK(cuEventCreate(&end, 0));
    for (int query = 0; query < 4; query++) {
        OK(cuEventRecord(start, gpu.stream));
        hold_work(&gpu);
        QUEUED(cuEventRecord(end, gpu.stream));
        CUresult result;
        do
            result = query == 0   ? cuStreamQuery(gpu.stream)
                     : query == 1 ? cuEventQuery(end)
                     : query == 2 ? cuEventElapsedTime(&time, start, end)
                                  : cuEventSynchronize(end);
        while (result == CUDA_ERROR_NOT_READY && usleep(100) == 0);
        OK(result);
        EQUAL(*gpu.word, gpu.expected);
    }
}

CASE(the_queue_moves_while_the_host_polls) {
    struct gpu gpu = open_gpu(0);
    for (int i = 0; i < 3; i++) {
        usleep(20000); /* the submit thread falls asleep */
        DEFERRED(step(&gpu));
        while (__atomic_load_n(gpu.word, __ATOMIC_ACQUIRE) != gpu.expected)
            usleep(100);
    }
}

CASE(a_long_run_wraps_the_queue, "APEX_LAG_US=1", "APEX_SIM_QUEUE_DEPTH=16") {
    struct gpu gpu = open_gpu(0);
    hold_work(&gpu);
    for (int i = 0; i < 5000; i++)
        OK(step(&gpu));
    verify(&gpu);
}
