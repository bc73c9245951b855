/* What must never be deferred, and the reason that the shim gives. */
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/ptrace.h>

#include "gpu.h"

static void expect_only_inline(enum apex_reason reason) {
    struct gpu gpu = open_gpu(0);
    for (int i = 0; i < HELD_LAUNCHES; i++)
        INLINE(reason, step(&gpu));
    verify(&gpu);
    EQUAL(count_threads("apex"), 0);
}

CASE(launch_blocking, "CUDA_LAUNCH_BLOCKING=1") { expect_only_inline(APEX_LAUNCH_BLOCKING); }
CASE(an_injected_profiler, "CUDA_INJECTION64_PATH=tool.so") { expect_only_inline(APEX_PROFILER); }
CASE(an_old_driver, "APEX_SIM_DRIVER_VERSION=12030") { expect_only_inline(APEX_OLD_DRIVER); }
CASE(submit_disabled, "APEX_DISABLE=submit") { expect_only_inline(APEX_DISABLED); }
CASE(all_disabled, "APEX_DISABLE=all") { expect_only_inline(APEX_DISABLED); }
CASE(observing, "APEX_OBSERVE=1") { expect_only_inline(APEX_OBSERVING); }

CASE(the_oldest_driver_that_defers, "APEX_SIM_DRIVER_VERSION=12040") {
    struct gpu gpu = open_gpu(0);
    hold_work(&gpu);
    verify(&gpu);
}

CASE(a_debugger, "UNSANITIZED=1") {
    pid_t child = fork();
    if (child == 0) {
        OK(ptrace(PTRACE_TRACEME, 0, NULL, NULL));
        expect_only_inline(APEX_DEBUGGER);
        _exit(0);
    }
    wait_for_success(child);
}

CASE(a_late_profiler) {
    struct gpu gpu = open_gpu(0);
    hold_work(&gpu);
    int (*subscribe)(void) = dlsym(open_library("libcupti.so.13", 0), "cuptiSubscribe");
    DEFERRED(step(&gpu));
    OK(subscribe());
    DRAINED();
    INLINE(APEX_PROFILER, step(&gpu));
    verify(&gpu);
}

CASE(green_contexts) {
    struct gpu gpu = open_gpu(0);
    CUgreenCtx green;
    hold_work(&gpu);
    EQUAL(cuGreenCtxCreate(&green, (CUdevResourceDesc)&gpu, 0, CU_GREEN_CTX_DEFAULT_STREAM),
          CUDA_ERROR_NOT_SUPPORTED);
    DRAINED();
    INLINE(APEX_UNUSUAL_CALL, step(&gpu));
    verify(&gpu);
}

CASE(per_thread_streams) {
    struct gpu gpu = open_gpu(0);
    gpu.stream = NULL;
    hold_work(&gpu);
    gpu.stream = CU_STREAM_PER_THREAD;
    for (int i = 0; i < 3; i++)
        INLINE(APEX_PER_THREAD_STREAM, step(&gpu));
    verify(&gpu);
}

CASE(pageable_copies) {
    struct gpu gpu = open_gpu(0);
    for (uint32_t i = 1; i <= 3; i++) {
        uint32_t source = i, target = 0;
        hold_work(&gpu);
        NOT_QUEUED(cuMemcpyAsync(gpu.buffer, (CUdeviceptr)&source, sizeof source, gpu.stream));
        explicit_bzero(&source, sizeof source);
        hold_work(&gpu);
        NOT_QUEUED(cuMemcpyAsync((CUdeviceptr)&target, gpu.buffer, sizeof target, gpu.stream));
        EQUAL(target, i);
        EQUAL(*gpu.word, gpu.expected);
    }
}

CASE(cooperative_launches_and_unknown_attributes) {
    struct gpu gpu = open_gpu(0);
    CUlaunchAttribute attributes[] = {{CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1},
                                      {.id = CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW}};
    for (int i = 0; i < 4; i++) {
        CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, gpu.stream, &attributes[i % 2], 1};
        hold_work(&gpu);
        INLINE(APEX_UNUSUAL_CALL, cuLaunchKernelEx(&config, gpu.step, next_step(&gpu), NULL));
        DEFERRED(step(&gpu));
        INLINE(APEX_UNUSUAL_CALL, cuLaunchCooperativeKernel(gpu.step, 1, 1, 1, 1, 1, 1, 0,
                                                            gpu.stream, next_step(&gpu)));
    }
    verify(&gpu);
}

CASE(stream_capture) {
    enum { CAPTURED = 2000 }; /* enough for the shim to want to time one */
    struct gpu gpu = open_gpu(0);
    CUgraph graph;
    CUgraphExec executable;
    size_t nodes;
    hold_work(&gpu);
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    uint64_t others = apexSimulatorCalls(NULL) - apexSimulatorCalls("cuCtxGetCurrent");
    INLINE(APEX_CAPTURING, launch_empty(&gpu));
    for (int i = 1; i < CAPTURED; i++)
        INLINE(APEX_CAPTURING, step(&gpu));
    /* Asking which context is current cannot touch a capture. */
    EQUAL(apexSimulatorCalls(NULL) - apexSimulatorCalls("cuCtxGetCurrent") - others, CAPTURED);
    OK(cuStreamEndCapture(gpu.stream, &graph));
    OK(cuGraphGetNodes(graph, NULL, &nodes));
    EQUAL(nodes, CAPTURED);
    OK(cuGraphInstantiate(&executable, graph, 0));
    COUNTED(counters.graph_launches, 1, cuGraphLaunch(executable, gpu.stream));
    hold_work(&gpu);
    verify(&gpu);
}

CASE(a_spoiled_capture_ends) {
    struct gpu gpu = open_gpu(0);
    CUgraph graph;
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EQUAL(cuStreamSynchronize(gpu.stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EQUAL(launch_empty(&gpu), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    EQUAL(cuStreamEndCapture(gpu.stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    hold_work(&gpu);
    verify(&gpu);
}

static sem_t callers_lock;
static uint32_t word_seen;

static void read_under_lock(void *word) {
    OK(sem_wait(&callers_lock));
    word_seen = *(uint32_t *)word;
}

static void read_in_callback(CUstream stream, CUresult status, void *word) {
    CHECK(stream && status == CUDA_SUCCESS);
    read_under_lock(word);
}

CASE(nothing_is_deferred_behind_a_host_function) {
    struct gpu gpu = open_gpu(0);
    OK(sem_init(&callers_lock, 0, 0));
    for (int is_callback = 0; is_callback < 2; is_callback++) {
        hold_work(&gpu);
        uint32_t expected = gpu.expected;
        OK(is_callback ? cuStreamAddCallback(gpu.stream, read_in_callback, gpu.word, 0)
                       : cuLaunchHostFunc(gpu.stream, read_under_lock, gpu.word));
        for (int i = 0; i < HELD_LAUNCHES; i++)
            INLINE(APEX_HOST_FUNCTION, step(&gpu));
        OK(sem_post(&callers_lock));
        verify(&gpu);
        EQUAL(word_seen, expected);
    }
    DEFERRED(step(&gpu));
}

static void expect_host_node(bool by_capture) {
    struct gpu gpu = open_gpu(0);
    CUgraph graph;
    CUgraphNode node;
    CUgraphExec executable;
    OK(sem_init(&callers_lock, 0, 0));
    hold_work(&gpu);
    if (by_capture) {
        OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        OK(cuLaunchHostFunc(gpu.stream, read_under_lock, gpu.word));
        OK(cuStreamEndCapture(gpu.stream, &graph));
    } else {
        OK(cuGraphCreate(&graph, 0));
        OK(cuGraphAddHostNode(&node, graph, NULL, 0,
                              &(CUDA_HOST_NODE_PARAMS){read_under_lock, gpu.word}));
    }
    OK(cuGraphInstantiate(&executable, graph, 0));
    for (int i = 0; i < 2; i++) {
        OK(cuGraphLaunch(executable, gpu.stream));
        INLINE(APEX_HOST_NODES, step(&gpu));
        OK(sem_post(&callers_lock));
        verify(&gpu);
    }
}

CASE(a_captured_host_node) { expect_host_node(true); }
CASE(an_added_host_node) { expect_host_node(false); }

CASE(another_process_waits_on_an_event) {
    int channel[2];
    CUipcEventHandle handle;
    CUevent event;
    OK(pipe(channel));
    pid_t child = fork();
    struct gpu gpu = open_gpu(0);
    if (child == 0) {
        EQUAL(read(channel[0], &handle, sizeof handle), sizeof handle);
        OK(cuIpcOpenEventHandle(&event, handle));
        EQUAL(cuEventQuery(event), CUDA_ERROR_NOT_READY);
        NOT_QUEUED(cuStreamWaitEvent(gpu.stream, event, 0));
        EQUAL(cuStreamQuery(gpu.stream), CUDA_ERROR_NOT_READY);
        exit(0);
    }
    OK(cuEventCreate(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
    OK(cuIpcGetEventHandle(&handle, event));
    OK(cuEventRecord(event, gpu.stream));
    block_stream(&gpu);
    hold_work(&gpu);
    NOT_QUEUED(cuEventRecord(event, gpu.stream));
    DRAINED();
    EQUAL(write(channel[1], &handle, sizeof handle), sizeof handle);
    wait_for_success(child);
    release(&gpu);
    verify(&gpu);
}

struct timeline {
    uint64_t value;
    uint32_t word;
};

/* The other side of the semaphore, as a graphics process would be: it makes no CUDA call. */
static void answer_signals(struct timeline *timeline, uint64_t rounds) {
    for (uint64_t value = 1; value < 2 * rounds; value += 2) {
        while (__atomic_load_n(&timeline->value, __ATOMIC_ACQUIRE) != value)
            usleep(100);
        timeline->word ^= (uint32_t)value;
        __atomic_store_n(&timeline->value, value + 1, __ATOMIC_RELEASE);
    }
    _exit(0);
}

CASE(another_process_takes_turns_by_an_external_semaphore) {
    enum { ROUNDS = 3 };
    int file = memfd_create("timeline", 0);
    OK(ftruncate(file, sizeof(struct timeline)));
    struct timeline *timeline =
        mmap(NULL, sizeof *timeline, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        answer_signals(timeline, ROUNDS);
    }
    struct gpu gpu = open_gpu(0);
    CUexternalSemaphore semaphore;
    OK(cuImportExternalSemaphore(
        &semaphore,
        &(CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC){
            CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD, .handle.fd = file}));
    OK(cuMemHostRegister(timeline, sizeof *timeline, CU_MEMHOSTREGISTER_DEVICEMAP));
    OK(launch_empty(&gpu));
    gpu.word = &timeline->word;
    gpu.expected = 0;
    for (uint64_t value = 1; value < 2 * ROUNDS; value += 2) {
        CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS signal = {.params.fence.value = value};
        CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS wait = {.params.fence.value = value + 1};
        hold_work(&gpu);
        NOT_QUEUED(cuSignalExternalSemaphoresAsync(&semaphore, &signal, 1, gpu.stream));
        DRAINED();
        DEFERRED(launch_empty(&gpu));
        NOT_QUEUED(cuWaitExternalSemaphoresAsync(&semaphore, &wait, 1, gpu.stream));
        DRAINED();
        gpu.expected ^= (uint32_t)value;
    }
    hold_work(&gpu);
    verify(&gpu);
    wait_for_success(child);
    OK(cuDestroyExternalSemaphore(semaphore));
}
