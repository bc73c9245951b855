/* The pool keeps the driver's contract. Every case passes without the shim too. */
#include "gpu.h"

enum { MB = 1 << 20, BYTES = 4096, PATIENCE_ROUNDS = 3000, PAUSE_MICROSECONDS = 10000 };

#define HIT(call) COUNTED(counters.pool_hits, 1, call)
#define MISS(call) COUNTED(counters.pool_hits, 0, call)
#define HELD() COUNTER(counters.pool_held_bytes)
#define SHIM_EQUAL(actual, expected) EQUAL(own_segment() ? (actual) : (expected), expected)
#define REASON(feature) (uint32_t)COUNTER(features[feature].reason)
#define EVENTUALLY(condition)                                                                      \
    for (int round_ = 0; !(condition); usleep(PAUSE_MICROSECONDS))                                 \
    CHECK(++round_ < PATIENCE_ROUNDS)

static CUdeviceptr allocate(size_t bytes) {
    CUdeviceptr address;
    OK(cuMemAlloc(&address, bytes));
    return address;
}

/* A block whose size has come back once, so that the pool will hold it when it is freed. */
static CUdeviceptr familiar(size_t bytes) {
    OK(cuMemFree(allocate(bytes)));
    return allocate(bytes);
}

static CUdeviceptr held(size_t bytes) {
    CUdeviceptr address = familiar(bytes);
    COUNTED(counters.pool_held_bytes, bytes, cuMemFree(address));
    return address;
}

static size_t free_bytes(void) {
    size_t available, total;
    OK(cuMemGetInfo(&available, &total));
    return available;
}

static void release_soon(void *gpu) {
    usleep(5 * PAUSE_MICROSECONDS);
    release(gpu);
}

CASE(reuses_the_exact_size) {
    open_gpu(0);
    CUdeviceptr address = held(BYTES), other;
    MISS(cuMemAlloc(&other, BYTES - 1));
    uint64_t waits = apexSimulatorCalls("cuCtxSynchronize"),
             frees = apexSimulatorCalls("cuMemFree");
    for (int i = 0; i < 100; i++) {
        HIT(cuMemAlloc(&other, BYTES));
        SHIM_EQUAL(other, address);
        OK(cuMemFree(other));
    }
    SHIM_EQUAL(apexSimulatorCalls("cuCtxSynchronize"), waits);
    SHIM_EQUAL(apexSimulatorCalls("cuMemFree"), frees);
}

CASE(reuses_pitched_blocks) {
    open_gpu(0);
    CUdeviceptr address;
    size_t pitch;
    for (int i = 0; i < 4; i++) {
        pitch = 0;
        COUNTED(counters.pool_hits, i >= 2, cuMemAllocPitch(&address, &pitch, 1000, 10, 4));
        EQUAL(pitch, 1024);
        OK(cuMemFree(address));
    }
    EQUAL(cuMemAllocPitch(&address, &pitch, 1000, 10, 3), CUDA_ERROR_INVALID_VALUE);
    EQUAL(cuMemAllocPitch(&address, &pitch, 1000, 0, 4), CUDA_ERROR_INVALID_VALUE);
    EQUAL(cuMemAllocPitch(&address, NULL, 1000, 10, 4), CUDA_ERROR_INVALID_VALUE);
}

CASE(one_off_free_is_real) {
    open_gpu(0);
    uint64_t frees = apexSimulatorCalls("cuMemFree");
    for (size_t i = 1; i <= 10; i++)
        OK(cuMemFree(allocate(i * BYTES)));
    EQUAL(apexSimulatorCalls("cuMemFree"), frees + 10);
    EQUAL(HELD(), 0);
    EQUAL(count_threads("apex-pool"), 0);
}

CASE(free_waits_for_queued_and_running_work) {
    struct gpu gpu = open_gpu(0);
    held(BYTES);
    for (int round = 0; round < 3; round++) {
        CUdeviceptr address = allocate(BYTES);
        OK(cuCtxSynchronize());
        block_stream(&gpu);
        hold_work(&gpu);
        pthread_t thread = start_thread(release_soon, &gpu);
        OK(cuMemFree(address));
        EQUAL(*gpu.word, gpu.expected);
        OK(pthread_join(thread, NULL));
    }
}

static void start_slow_work(void *data) {
    struct gpu *gpu = data;
    OK(cuCtxSetCurrent(gpu->context));
    block_stream(gpu);
    OK(step(gpu));
}

CASE(free_waits_for_another_threads_work) {
    struct gpu gpu = open_gpu(0);
    held(BYTES);
    CUdeviceptr address = allocate(BYTES);
    in_thread(start_slow_work, &gpu);
    pthread_t thread = start_thread(release_soon, &gpu);
    OK(cuMemFree(address));
    EQUAL(*gpu.word, gpu.expected);
    OK(pthread_join(thread, NULL));
}

CASE(another_contexts_wait_proves_nothing, "APEX_SIM_DEVICES=2") {
    struct gpu other = open_gpu(1);
    held(BYTES);
    struct gpu gpu = open_gpu(0);
    CUdeviceptr address = familiar(BYTES);
    start_slow_work(&gpu);
    OK(cuCtxSetCurrent(other.context));
    OK(cuCtxSynchronize());
    OK(cuCtxSetCurrent(gpu.context));
    pthread_t thread = start_thread(release_soon, &gpu);
    OK(cuMemFree(address));
    EQUAL(*gpu.word, gpu.expected);
    OK(pthread_join(thread, NULL));
}

CASE(bad_frees_and_sizes) {
    struct gpu gpu = open_gpu(0);
    CUdeviceptr live = familiar(2 * BYTES), freed = held(BYTES), address;
    EQUAL(cuMemFree(freed), CUDA_ERROR_INVALID_VALUE);
    EQUAL(cuMemFree(freed + 512), CUDA_ERROR_INVALID_VALUE);
    EQUAL(cuMemFreeAsync(freed, gpu.stream), CUDA_ERROR_INVALID_VALUE);
    EQUAL(cuMemFree(live + 512), CUDA_ERROR_INVALID_VALUE);
    EQUAL(cuMemAlloc(&address, 0), CUDA_ERROR_INVALID_VALUE);
    EQUAL(cuMemAlloc(NULL, BYTES), CUDA_ERROR_INVALID_VALUE);
    EQUAL(cuMemAlloc(&address, SIZE_MAX), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemFree(0));
    OK(cuCtxSetCurrent(NULL));
    EQUAL(cuMemAlloc(&address, BYTES), CUDA_ERROR_INVALID_CONTEXT);
    EQUAL(cuMemFree(live), CUDA_ERROR_INVALID_CONTEXT);
    OK(cuCtxSetCurrent(gpu.context));
    OK(cuMemFree(live));
}

CASE(a_held_block_does_not_exist) {
    struct gpu gpu = open_gpu(0);
    CUdeviceptr address = familiar(BYTES), base;
    for (int i = 0; i < 3; i++)
        OK(cuMemsetD8Async(address, 0, BYTES, gpu.stream));
    OK(cuMemFree(address));
    unsigned type = 1, word = 0;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    CUipcMemHandle handle;
    for (CUdeviceptr inside = address; inside < address + BYTES; inside += BYTES - 4) {
        EQUAL(cuMemsetD8Async(inside, 0, 4, gpu.stream), CUDA_ERROR_INVALID_VALUE);
        EQUAL(cuMemcpyHtoD(inside, &word, 4), CUDA_ERROR_INVALID_VALUE);
        EQUAL(cuMemcpyDtoDAsync(gpu.buffer, inside, 4, gpu.stream), CUDA_ERROR_INVALID_VALUE);
        EQUAL(cuPointerGetAttribute(&type, attribute, inside), CUDA_ERROR_INVALID_VALUE);
        EQUAL(cuMemGetAddressRange(&base, NULL, inside), CUDA_ERROR_NOT_FOUND);
        EQUAL(cuIpcGetMemHandle(&handle, inside), CUDA_ERROR_INVALID_VALUE);
        OK(cuPointerGetAttributes(1, &attribute, (void *[]){&type}, inside));
        EQUAL(type, 0);
    }
    HIT(cuMemAlloc(&address, BYTES));
    OK(cuMemsetD8Async(address, 0, BYTES, gpu.stream));
    verify(&gpu);
}

CASE(an_identified_block_is_not_reused) {
    open_gpu(0);
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_BUFFER_ID};
    unsigned long long id, type;
    CUipcMemHandle handle;
    for (int way = 0; way < 4; way++) {
        CUdeviceptr address = familiar(BYTES);
        OK(way == 0 ? cuIpcGetMemHandle(&handle, address + 8)
           : way == 1
               ? cuPointerGetAttribute(&id, attributes[1], address + 8)
               : cuPointerGetAttributes(4 - way, attributes, (void *[]){&type, &id}, address));
        COUNTED(counters.pool_held_bytes, way == 3 ? BYTES : 0, cuMemFree(address));
    }
}

CASE(a_block_that_another_context_copies_is_not_reused, "APEX_SIM_DEVICES=2") {
    struct gpu other = open_gpu(1), gpu = open_gpu(0);
    CUdeviceptr address = familiar(BYTES);
    OK(cuMemcpyDtoDAsync(other.buffer, address, 4, other.stream));
    OK(cuStreamSynchronize(other.stream));
    COUNTED(counters.pool_held_bytes, 0, cuMemFree(address));
    address = allocate(BYTES);
    OK(cuMemcpyDtoDAsync(gpu.buffer, address, 4, gpu.stream));
    COUNTED(counters.pool_held_bytes, BYTES, cuMemFree(address));
    OK(cuCtxSetCurrent(other.context));
    MISS(cuMemAlloc(&address, BYTES));
}

CASE(peer_access_ends_it, "APEX_SIM_DEVICES=2") {
    struct gpu other = open_gpu(1);
    open_gpu(0);
    held(BYTES);
    OK(cuCtxEnablePeerAccess(other.context, 0));
    SHIM_EQUAL(REASON(APEX_POOL), APEX_SHARED_MEMORY);
    OK(cuMemFree(familiar(BYTES)));
    EQUAL(HELD(), 0);
}

CASE(an_unknown_function_ends_it, "APEX_SIM_EXTRA=1") {
    struct gpu gpu = open_gpu(0);
    CUresult (*fill)(CUdeviceptr, CUstream, unsigned, unsigned, unsigned, unsigned, unsigned,
                     unsigned, double);
    OK(cuGetProcAddress("cuFutureFill", (void **)&fill, 13000, 0, NULL));
    held(BYTES);
    OK(fill(gpu.buffer, gpu.stream, 1, 2, 3, 4, 5, 6, 1.0));
    SHIM_EQUAL(REASON(APEX_POOL), APEX_BYPASSED);
    OK(cuCtxSynchronize());
    EQUAL(HELD(), 0);
}

CASE(a_fatal_error_reaches_later_allocations) {
    struct gpu gpu = open_gpu(0);
    CUdeviceptr live = familiar(2 * BYTES), nowhere = 8, address;
    held(BYTES);
    OK(cuLaunchKernel(gpu.step, 1, 1, 1, 1, 1, 1, 0, gpu.stream, (void *[]){&nowhere, &gpu.steps},
                      NULL));
    EQUAL(cuMemFree(live), CUDA_ERROR_ILLEGAL_ADDRESS);
    EQUAL(cuMemAlloc(&address, BYTES), CUDA_ERROR_ILLEGAL_ADDRESS);
    EVENTUALLY(!HELD());
}

CASE(the_cache_counts_as_free_and_yields, "APEX_SIM_MEMORY_MB=400") {
    open_gpu(0);
    size_t before = free_bytes();
    held(4 * MB);
    EQUAL(free_bytes(), before);
    OK(cuMemFree(allocate(before)));
    held(4 * MB);
    CUdeviceptr address;
    OK(cuMemAllocManaged(&address, before, CU_MEM_ATTACH_GLOBAL));
    EQUAL(COUNTER(counters.oom_count), 0);
    EQUAL(cuMemAlloc(&address, 5 * MB), CUDA_ERROR_OUT_OF_MEMORY);
    SHIM_EQUAL(COUNTER(counters.oom_count), 1);
    SHIM_EQUAL(COUNTER(counters.oom_requested_bytes), 5 * MB);
    SHIM_EQUAL(COUNTER(counters.oom_live_bytes), before + BUFFER_WORDS * sizeof(uint32_t));
    SHIM_EQUAL(COUNTER(counters.device_bytes), 400 * MB);
}

CASE(another_contexts_cache_yields_too, "APEX_SIM_MEMORY_MB=400") {
    open_gpu(0);
    held(4 * MB);
    CUcontext second;
    OK(cuCtxCreate(&second, NULL, 0, 0));
    allocate(free_bytes());
    EQUAL(HELD(), 0);
}

CASE(it_keeps_under_its_cap, "APEX_POOL_MB=3") {
    open_gpu(0);
    for (int round = 0; round < 3; round++) {
        CUdeviceptr blocks[] = {allocate(MB), allocate(MB), allocate(MB), allocate(MB),
                                allocate(4 * MB)};
        for (size_t i = 0; i < COUNT(blocks); i++) {
            OK(cuMemFree(blocks[i]));
            CHECK(HELD() <= 3 * MB);
        }
    }
    SHIM_EQUAL(HELD(), 3 * MB);
}

CASE(it_holds_nothing_when_memory_is_short, "APEX_SIM_MEMORY_MB=400") {
    open_gpu(0);
    held(BYTES);
    CUdeviceptr filler = allocate(380 * MB);
    OK(cuMemFree(familiar(BYTES)));
    EQUAL(HELD(), 0);
    SHIM_EQUAL(REASON(APEX_POOL), APEX_LOW_MEMORY);
    OK(cuMemFree(filler));
    EVENTUALLY(!cuMemFree(familiar(BYTES)) && (HELD() || !own_segment()));
}

CASE(an_idle_process_gives_it_back) {
    struct gpu gpu = open_gpu(0);
    held(BYTES);
    uint64_t frees = apexSimulatorCalls("cuMemFree");
    OK(step(&gpu));
    EVENTUALLY(!count_threads("apex-pool"));
    EQUAL(HELD(), 0);
    SHIM_EQUAL(apexSimulatorCalls("cuMemFree"), frees + 1);
    verify(&gpu);
}

static void outlast_the_timer(void) {
    if (own_segment())
        usleep(1600000);
}

SCENE(the_timer_leaves_a_busy_gpu_alone) {
    struct gpu gpu = open_gpu(0);
    held(BYTES);
    uint64_t frees = apexSimulatorCalls("cuMemFree");
    block_stream(&gpu);
    EVENTUALLY(apexSimulatorCalls("cuCtxRecordEvent") >= 2);
    hold_work(&gpu);
    EQUAL(apexSimulatorCalls("cuMemFree"), frees);
    release(&gpu);
    EVENTUALLY(!HELD());
    verify(&gpu);
}

SCENE(the_timer_leaves_a_capture_alone) {
    struct gpu gpu = open_gpu(0);
    CUgraph graph;
    held(BYTES);
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(launch_empty(&gpu));
    outlast_the_timer();
    OK(cuStreamEndCapture(gpu.stream, &graph));
    OK(cuGraphDestroy(graph));
    EVENTUALLY(!HELD());
}

CASE(a_capture_gets_the_drivers_answers) {
    struct gpu gpu = open_gpu(0);
    CUdeviceptr first = familiar(2 * BYTES), second = allocate(2 * BYTES), address;
    CUgraph graph;
    held(BYTES);
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    MISS(cuMemAlloc(&address, BYTES));
    OK(cuMemFree(first));
    OK(cuStreamEndCapture(gpu.stream, &graph));
    OK(cuGraphDestroy(graph));
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EQUAL(cuMemAlloc(&address, BYTES), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EQUAL(cuMemFree(second), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EQUAL(cuStreamEndCapture(gpu.stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    OK(cuMemFree(second));
}

CASE(it_survives_teardown) {
    for (int round = 0; round < 3; round++) {
        open_gpu(0);
        CUdeviceptr address;
        MISS(cuMemAlloc(&address, BYTES));
        OK(cuMemsetD8(address, 0, BYTES));
        held(BYTES);
        OK(round % 2 ? cuDevicePrimaryCtxReset(0) : cuDevicePrimaryCtxRelease(0));
        if (round % 2)
            OK(cuDevicePrimaryCtxRelease(0));
        EQUAL(HELD(), 0);
        EQUAL(COUNTER(counters.live_bytes), 0);
    }
    for (int round = 0; round < 100; round++) {
        CUcontext context;
        OK(cuCtxCreate(&context, NULL, 0, 0));
        held(BYTES);
        OK(cuCtxDestroy(context));
    }
}

CASE(exit_and_fork_with_blocks_held) {
    open_gpu(0);
    held(BYTES);
    pid_t child = fork();
    CUdeviceptr address;
    if (!child)
        _exit(cuMemAlloc(&address, BYTES) == CUDA_SUCCESS);
    wait_for_success(child);
}

CASE(live_bytes_of_every_kind) {
    struct gpu gpu = open_gpu(0);
    CUdeviceptr plain, managed, ordered;
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    uint64_t before = COUNTER(counters.live_bytes);
    COUNTED(counters.live_bytes, 1, cuMemAlloc(&plain, 1));
    COUNTED(counters.live_bytes, 20, cuMemAllocManaged(&managed, 20, CU_MEM_ATTACH_GLOBAL));
    COUNTED(counters.live_bytes, 300, cuMemAllocAsync(&ordered, 300, gpu.stream));
    COUNTED(counters.live_bytes, 2 * MB, cuMemCreate(&handle, 2 * MB, &properties, 0));
    COUNTED(counters.live_bytes, -1, cuMemFreeAsync(plain, gpu.stream));
    COUNTED(counters.live_bytes, -20, cuMemFree(managed));
    COUNTED(counters.live_bytes, -300, cuMemFree(ordered));
    COUNTED(counters.live_bytes, -2 * MB, cuMemRelease(handle));
    COUNTED(counters.live_bytes, 300, cuMemAllocAsync(&ordered, 300, gpu.stream));
    COUNTED(counters.live_bytes, 0, cuMemFreeAsync(ordered, (CUstream)&gpu) == CUDA_SUCCESS);
    COUNTED(counters.live_bytes, -300, cuMemFreeAsync(ordered, gpu.stream));
    SHIM_EQUAL(COUNTER(counters.peak_live_bytes), before + 2 * MB + 321);
}

CASE(a_burst_of_stream_ordered_calls_is_counted_exactly, "APEX_SIM_COSTS=0") {
    enum { ROUNDS = 3000 };
    struct gpu gpu = open_gpu(0);
    CUdeviceptr address;
    CUstream bad = (CUstream)&gpu;
    uint64_t live = COUNTER(counters.live_bytes), made = COUNTER(counters.allocations);
    uint64_t freed = COUNTER(counters.frees);
    for (int i = 1; i <= ROUNDS; i++) {
        if (i % 7 == 0)
            EQUAL(cuMemAllocAsync(&address, 8, bad), CUDA_ERROR_INVALID_HANDLE);
        OK(cuMemAllocAsync(&address, 8 + i / 50, gpu.stream));
        if (i % 11 == 0)
            EQUAL(cuMemFreeAsync(address, bad), CUDA_ERROR_INVALID_HANDLE);
        if (i % 101 == 0)
            OK(cuLaunchKernel(gpu.step, 1, 1, 1, 1, 1, 1, 0, gpu.stream, (void *[]){&address, &i},
                              NULL));
        SHIM_EQUAL(COUNTER(counters.live_bytes) - live, 8 + (size_t)i / 50);
        OK(cuMemFreeAsync(address, gpu.stream));
        DRAINED();
    }
    verify(&gpu);
    SHIM_EQUAL(COUNTER(counters.allocations) - made, ROUNDS);
    SHIM_EQUAL(COUNTER(counters.frees) - freed, ROUNDS);
    SHIM_EQUAL(COUNTER(counters.live_bytes), live);
    SHIM_EQUAL(COUNTER(counters.peak_live_bytes), live + 8 + ROUNDS / 50);
}

static void churn(void *context) {
    OK(cuCtxSetCurrent(context));
    CUstream stream;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    for (uint32_t i = 0; i < 300; i++) {
        uint32_t mark = (uint32_t)gettid() << 10 | i, found;
        CUdeviceptr address = allocate(BYTES << i % 3);
        OK(cuMemsetD32Async(address, mark, BYTES / 4, stream));
        OK(cuMemcpyDtoHAsync(&found, address, sizeof found, stream));
        EQUAL(found, mark);
        /* Left running, to spoil the block's next owner should the free not wait. */
        OK(cuMemsetD32Async(address, 0, BYTES / 4, stream));
        OK(cuMemFree(address));
    }
}

CASE(threads_never_share_a_block, "APEX_SIM_SEED=5", "APEX_LAG_US=50") {
    struct gpu gpu = open_gpu(0);
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT(threads); i++)
        threads[i] = start_thread(churn, gpu.context);
    for (size_t i = 0; i < COUNT(threads); i++)
        OK(pthread_join(threads[i], NULL));
    CHECK(!own_segment() || COUNTER(counters.pool_hits) > 600);
}

CASE(compress, "APEX_ENABLE=compress", "APEX_SIM_MEMORY_MB=400") {
    struct gpu gpu = open_gpu(0);
    size_t before = free_bytes();
    CUdeviceptr address;
    COUNTED(counters.compressible_bytes, 0, cuMemAlloc(&address, MB));
    OK(cuMemFree(address));
    for (int is_async = 0; is_async < 2; is_async++) {
        COUNTED(counters.compressible_bytes, 17 * MB, cuMemAlloc(&address, 17 * MB));
        block_stream(&gpu);
        OK(cuMemsetD8Async(address + 16 * MB, 1, MB, gpu.stream));
        pthread_t thread = start_thread(release_soon, &gpu);
        EQUAL(cuMemFree(address + 512), CUDA_ERROR_INVALID_VALUE);
        OK(is_async ? cuMemFreeAsync(address, gpu.stream) : cuMemFree(address));
        OK(pthread_join(thread, NULL));
        verify(&gpu);
        EQUAL(cuMemFree(address), CUDA_ERROR_INVALID_VALUE);
        EQUAL(free_bytes(), before);
    }
    allocate(100 * MB);
    EQUAL(cuMemAlloc(&address, 300 * MB), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuDevicePrimaryCtxReset(0));
    open_gpu(0);
    EQUAL(free_bytes(), before);
}

CASE(compress_freed_during_a_capture, "APEX_ENABLE=compress", "APEX_DISABLE=pool") {
    struct gpu gpu = open_gpu(0);
    CUdeviceptr address = allocate(16 * MB);
    CUgraph graph;
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuMemFree(address));
    OK(cuStreamEndCapture(gpu.stream, &graph));
    OK(cuGraphDestroy(graph));
    EVENTUALLY(!count_threads("apex-pool"));
    SHIM_EQUAL(apexSimulatorCalls("cuMemUnmap"), 1);
}

/* With a driver call failing: plain memory instead, and nothing left behind. */
SCENE(compress_falls_back) {
    open_gpu(0);
    size_t before = free_bytes();
    CUdeviceptr address;
    COUNTED(counters.compressible_bytes, 0, cuMemAlloc(&address, 16 * MB));
    OK(cuMemsetD8(address, 0, 1));
    EQUAL(free_bytes(), before - 16 * MB);
}

/* On 64 MB with a cap of 24. The argument is how often each request must be refused first. */
SCENE(spill) {
    struct gpu gpu = open_gpu(0);
    CUdeviceptr address, spilled[2];
    COUNTED(counters.spilled_bytes, 0, cuMemAlloc(&address, 56 * MB));
    for (int i = 0; i < 2; i++) {
        for (int refusal = atoi(arguments[0]); refusal; refusal--)
            EQUAL(cuMemAlloc(&spilled[i], 10 * MB), CUDA_ERROR_OUT_OF_MEMORY);
        COUNTED(counters.spilled_bytes, 10 * MB, cuMemAlloc(&spilled[i], 10 * MB));
        unsigned is_managed = 1;
        OK(cuPointerGetAttribute(&is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, spilled[i]));
        EQUAL(is_managed, 0);
    }
    for (int i = 0; i < 3; i++)
        EQUAL(cuMemAlloc(&address, 10 * MB), CUDA_ERROR_OUT_OF_MEMORY);
    /* Past the cap, the room kept for the driver is the program's after all. */
    for (int refusal = atoi(arguments[0]); cuMemAlloc(&address, 5 * MB); refusal--)
        CHECK(refusal);
    OK(cuMemsetD32Async(spilled[0], 7, 1, gpu.stream));
    OK(cuMemcpyDtoDAsync(spilled[1], spilled[0], 4, gpu.stream));
    COUNTED(counters.spilled_bytes, -10 * MB, cuMemFree(spilled[0]));
    EQUAL(read_word(spilled[1]), 7);
    EQUAL(cuMemFree(spilled[0]), CUDA_ERROR_INVALID_VALUE);
    OK(cuDevicePrimaryCtxReset(0));
    EQUAL(COUNTER(counters.spilled_bytes), 0);
}

static void launch_on(struct gpu *gpu, CUdeviceptr buffer, bool is_slow) {
    OK(cuLaunchKernel(gpu->step, 1, 1, 1, 1, 1, 1, 0, gpu->stream, (void *[]){&buffer, &gpu->steps},
                      NULL));
    OK(cuStreamSynchronize(gpu->stream));
    usleep(is_slow ? 2000 : 20);
}

/* The simulator has no cache, so the program is slow with the window, or without, as told. */
SCENE(l2) {
    struct gpu gpu = open_gpu(0);
    bool does_help = atoi(arguments[0]);
    CUdeviceptr large = allocate(40 * MB), table = allocate(2 * MB), rare = allocate(8 * MB);
    for (int i = 0; REASON(APEX_L2) != (does_help ? APEX_ACTIVE : APEX_NO_GAIN); i++) {
        CHECK(i < 10000);
        bool has_window = COUNTER(counters.l2_window_bytes);
        launch_on(&gpu, i % 4 ? table + 512 : i % 8 ? rare : large, has_window != does_help);
    }
    size_t set_aside;
    EQUAL(COUNTER(counters.l2_window_bytes), does_help ? 2 * MB : 0);
    OK(cuCtxGetLimit(&set_aside, CU_LIMIT_PERSISTING_L2_CACHE_SIZE));
    EQUAL(set_aside > 0, does_help);
    CHECK(REASON(APEX_BATCH) != APEX_ACTIVE);
    OK(cuMemFree(table));
    launch_on(&gpu, large, false);
    EQUAL(COUNTER(counters.l2_window_bytes), 0);
    OK(cuCtxGetLimit(&set_aside, CU_LIMIT_PERSISTING_L2_CACHE_SIZE));
    EQUAL(set_aside, 0);
}

/* Parts of a step differ in speed, so timings that compared them would find a gain in nothing. */
SCENE(l2_times_whole_steps) {
    enum { STEP = 200, FIRST_PART = 90 };
    struct gpu gpu = open_gpu(0);
    CUdeviceptr table = allocate(2 * MB);
    int with_window = 0;
    for (int i = 0; !with_window || COUNTER(counters.l2_window_bytes); i++) {
        CHECK(i < 20000);
        unsigned blocks = i % STEP < FIRST_PART ? 1 : 2;
        OK(cuLaunchKernel(gpu.step, blocks, 1, 1, 1, 1, 1, 0, gpu.stream,
                          (void *[]){&table, &gpu.steps}, NULL));
        OK(cuStreamSynchronize(gpu.stream));
        usleep(20);
        with_window += COUNTER(counters.l2_window_bytes) != 0;
    }
    CHECK(with_window > 2 * STEP);
}

CASE(an_exit_is_no_fatal_error, "APEX_SIM_FAIL=cuModuleUnload:1:4") {
    struct gpu gpu = open_gpu(0);
    EQUAL(cuModuleUnload(gpu.module), CUDA_ERROR_DEINITIALIZED);
    SHIM_EQUAL(REASON(APEX_POOL), APEX_ACTIVE);
}

CASE(l2_needs_a_hot_buffer, "APEX_ENABLE=l2", "APEX_LAG_US=50") {
    struct gpu gpu = open_gpu(0);
    CUdeviceptr buffers[] = {allocate(2 * MB), allocate(2 * MB), allocate(40 * MB)};
    for (int i = 0; i < 200; i++)
        launch_on(&gpu, buffers[i % 3], false);
    SHIM_EQUAL(REASON(APEX_L2), APEX_NO_HOT_BUFFER);
    EQUAL(apexSimulatorCalls("cuStreamSetAttribute"), 0);
}

SCENE(spill_lets_pytorch_retry_first) {
    open_gpu(0);
    void *torch = open_library("libc10_cuda.so", 0);
    CUresult (*allocate_segment)(size_t) = dlsym(torch, "allocate_segment");
    const int *retries = dlsym(torch, "retries");
    COUNTED(counters.spilled_bytes, 0, allocate_segment(56 * MB));
    for (int i = 1; i <= 2; i++) {
        COUNTED(counters.spilled_bytes, 10 * MB, allocate_segment(10 * MB));
        EQUAL(*retries, i);
    }
}

CASE(pytorchs_reports_are_summed_and_passed_on) {
    enum { CPU, CUDA };
    open_gpu(0);
    void *torch = open_library("libc10_cuda.so", 0);
    void (*note_tensor)(int8_t, int8_t, int64_t, size_t, size_t) = dlsym(torch, "note_tensor");
    note_tensor(CUDA, 0, 100, 100, 1000);
    note_tensor(CUDA, 1, 20, 20, 2000);
    note_tensor(CPU, 0, 3, 3, 3);
    note_tensor(CUDA, 0, -60, 40, 1000);
    EQUAL(*(int64_t *)dlsym(torch, "reported_bytes"), 63);
    SHIM_EQUAL(COUNTER(counters.tensor_bytes), 60);
    SHIM_EQUAL(COUNTER(counters.peak_tensor_bytes), 120);
    SHIM_EQUAL(COUNTER(counters.tensor_reserved_bytes), 3000);
}

CASE(switching_off_empties_it) {
    open_gpu(0);
    held(BYTES);
    if (own_segment())
        __atomic_store_n((uint64_t *)&own_segment()->switch_off, APEX_SWITCH_OFF, __ATOMIC_RELAXED);
    EVENTUALLY(!HELD());
    OK(cuMemFree(familiar(BYTES)));
    EQUAL(HELD(), 0);
    SHIM_EQUAL(REASON(APEX_POOL), APEX_SWITCHED_OFF);
}

SCENE(holds_nothing) {
    open_gpu(0);
    uint64_t frees = apexSimulatorCalls("cuMemFree");
    for (int i = 0; i < 5; i++)
        OK(cuMemFree(allocate(BYTES)));
    EQUAL(apexSimulatorCalls("cuMemFree"), frees + 5);
    EQUAL(COUNTER(counters.peak_live_bytes), COUNTER(counters.live_bytes) + BYTES);
}

static void launch_and_capture_until_stopped(void *data) {
    struct gpu *gpu = data;
    OK(cuCtxSetCurrent(gpu->context));
    while (!__atomic_load_n(gpu->flag, __ATOMIC_ACQUIRE)) {
        CUgraph graph;
        OK(step(gpu));
        OK(cuStreamBeginCapture(gpu->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        OK(launch_empty(gpu));
        OK(cuStreamEndCapture(gpu->stream, &graph));
        OK(cuGraphDestroy(graph));
        usleep(100);
    }
}

CASE(a_free_never_spoils_another_threads_capture, "APEX_LAG_US=50") {
    struct gpu gpu = open_gpu(0);
    pthread_t thread = start_thread(launch_and_capture_until_stopped, &gpu);
    for (int i = 0; i < 2000; i++) {
        OK(cuMemFree(allocate(BYTES)));
        usleep(20);
    }
    release(&gpu);
    OK(pthread_join(thread, NULL));
    verify(&gpu);
}

/* The driver frees a page only with the last block in it. */
CASE(free_memory_is_as_without_a_pool) {
    const size_t sizes[] = {4096, 1000000, 1048577, 3500000};
    CUdeviceptr blocks[3];
    open_gpu(0);
    for (size_t round = 0; round < 3 * COUNT(sizes); round++) {
        for (size_t i = 0; i < COUNT(blocks); i++)
            OK(cuMemAlloc(&blocks[i], sizes[round / 3]));
        for (size_t i = 0; i < COUNT(blocks); i++)
            OK(cuMemFree(blocks[i]));
        printf("%zu\n", free_bytes());
    }
    CHECK(!own_segment() || COUNTER(counters.pool_hits) >= 2 * COUNT(sizes));
}
