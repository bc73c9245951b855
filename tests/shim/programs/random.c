/* A random, correctly synchronized program of driver calls, some of them invalid. It prints every
 * return code and its memory, which depend on the seed alone.
 *
 * A lane is a context's streams and the memory that they work on. Lanes run side by side, and
 * pass from thread to thread between rounds with their work still in flight. In each round one lane
 * is also stuck behind a kernel that waits for the other lanes' threads. */
#include "gpu.h"

enum { LANES = 4, DEVICES = 3, ROUNDS = 4, CALLS = 120, CALLS_WHILE_STUCK = 25 };
enum { STREAMS = 4, WORDS = 32, LARGE_SHARED = 60000, PAGE = 2 << 20 };
enum { NON_BLOCKING, BLOCKING, LEGACY, PER_THREAD };

static struct lane {
    struct gpu gpu;
    CUdevice device;
    CUfunction step_struct;
    CUstream streams[STREAMS];
    int current;
    bool buffer_is_async;
    CUevent event;
    uint64_t random;
    FILE *log;
    char *text;
    size_t text_size;
} lanes[LANES];

static pthread_barrier_t round_end;

static unsigned pick(struct lane *lane, unsigned choices) {
    lane->random = lane->random * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)(lane->random >> 33) % choices;
}

#define LOG(call) fprintf(lane->log, "%d:%d ", __LINE__, call)

static CUdeviceptr some_word(struct lane *lane) { return lane->gpu.buffer + 4 * pick(lane, WORDS); }

static void launch(struct lane *lane) {
    CUdeviceptr words = some_word(lane);
    uint32_t value = pick(lane, 1000);
    unsigned block = pick(lane, 30) ? 1U << 5 * pick(lane, 2) : 2000;
    unsigned shared = pick(lane, 5) ? 0 : LARGE_SHARED, grid = pick(lane, 30) != 0;
    void *parameters[] = {&words, &value};
    CUlaunchAttribute attribute = {.id = pick(lane, 8) ? CU_LAUNCH_ATTRIBUTE_PRIORITY
                                                       : CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW};
    CUlaunchConfig config = {grid, 1, 1, block, 1, 1, shared, lane->gpu.stream, &attribute, 1};
    if (pick(lane, 4))
        LOG(cuLaunchKernel(lane->gpu.step, grid, 1, 1, block, 1, 1, shared, lane->gpu.stream,
                           pick(lane, 30) ? parameters : NULL, NULL));
    else
        LOG(cuLaunchKernelEx(&config, lane->gpu.step, parameters, NULL));
}

static void launch_struct(struct lane *lane) {
    uint8_t small = (uint8_t)pick(lane, 256);
    struct step_struct large = {.word = lane->gpu.word, .value = pick(lane, 1000)};
    LOG(cuLaunchKernel(lane->step_struct, 1, 1, 1, 1, 1, 1, 0, lane->gpu.stream,
                       (void *[]){&small, &large}, NULL));
}

/* Long and regular enough to be batched. */
static void launch_a_loop(struct lane *lane) {
    for (int i = 0; i < 100; i++) {
        CUdeviceptr word = some_word(lane);
        launch_struct(lane);
        LOG(cuLaunchKernel(lane->gpu.step, 1, 1, 1, 1, 1, 1, 0, lane->gpu.stream,
                           (void *[]){&word, &i}, NULL));
    }
}

static void fill(struct lane *lane) {
    CUdeviceptr target = some_word(lane) + (pick(lane, 10) == 0);
    size_t count = pick(lane, 10) ? pick(lane, 2) : BUFFER_WORDS + 1;
    LOG(cuMemsetD32Async(target, pick(lane, 1000), count, lane->gpu.stream));
}

static void copy(struct lane *lane) {
    CUdeviceptr target = some_word(lane), source = some_word(lane);
    LOG(cuMemcpyDtoDAsync(target, source, pick(lane, 10) ? 4 : 4096, lane->gpu.stream));
}

static void upload(struct lane *lane) {
    uint32_t value = pick(lane, 1000);
    LOG(cuMemcpyAsync(some_word(lane), (CUdeviceptr)&value, sizeof value, lane->gpu.stream));
}

static void download(struct lane *lane) {
    uint32_t words[BUFFER_WORDS], hash = 0;
    LOG(cuMemcpyDtoHAsync(words, lane->gpu.buffer, sizeof words, lane->gpu.stream));
    for (int i = 0; i < BUFFER_WORDS; i++)
        hash = 33 * hash + words[i];
    fprintf(lane->log, "memory %x\n", hash);
}

static void wait_on_host(struct lane *lane) {
    unsigned way = pick(lane, 5);
    CUresult result;
    LOG(cuEventRecord(lane->event, lane->gpu.stream));
    do
        result = way == 0   ? cuStreamSynchronize(lane->gpu.stream)
                 : way == 1 ? cuCtxSynchronize()
                 : way == 2 ? cuEventSynchronize(lane->event)
                 : way == 3 ? cuEventQuery(lane->event)
                            : cuStreamQuery(lane->gpu.stream);
    while (result == CUDA_ERROR_NOT_READY && usleep(50) == 0);
    fprintf(lane->log, "%d word %x\n", result, *lane->gpu.word);
}

static void move_to(struct lane *lane, int next) {
    bool is_implicit = lane->current != NON_BLOCKING && next != NON_BLOCKING &&
                       (lane->current == LEGACY || next == LEGACY);
    if (!is_implicit) {
        CUevent event;
        LOG(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
        LOG(cuEventRecord(event, lane->gpu.stream));
        LOG(cuStreamWaitEvent(lane->streams[next], event, 0));
        LOG(cuEventDestroy(event));
    }
    lane->current = next;
    lane->gpu.stream = lane->streams[next];
    /* The implicit order passes through a stream only by way of work on it. */
    if (is_implicit)
        launch_struct(lane);
}

static void change_stream(struct lane *lane) { move_to(lane, (int)pick(lane, STREAMS)); }

static void replace_stream(struct lane *lane) {
    move_to(lane, NON_BLOCKING);
    LOG(cuStreamDestroy(lane->streams[BLOCKING]));
    LOG(cuStreamCreate(&lane->streams[BLOCKING], 0));
}

static void change_attribute(struct lane *lane) {
    const int limits[] = {0, LARGE_SHARED, LARGE_SHARED, 1 << 20};
    const CUfunction_attribute attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    int limit;
    LOG(cuFuncSetAttribute(lane->gpu.step, attribute, limits[pick(lane, COUNT(limits))]));
    LOG(cuFuncGetAttribute(&limit, attribute, lane->gpu.step));
    fprintf(lane->log, "limit %d ", limit);
}

static void reload_module(struct lane *lane) {
    struct gpu *gpu = &lane->gpu;
    LOG(cuModuleUnload(gpu->module));
    LOG(cuModuleLoadData(&gpu->module, kernels_text()));
    for (unsigned i = pick(lane, 2), end = i + 2; i < end; i++)
        LOG(i % 2 ? cuModuleGetFunction(&gpu->step, gpu->module, "step")
                  : cuModuleGetFunction(&lane->step_struct, gpu->module, "step_struct"));
}

static void move_memory(struct lane *lane) {
    const size_t bytes = 4 * BUFFER_WORDS;
    bool is_async = pick(lane, 2);
    CUdeviceptr moved;
    LOG(is_async ? cuMemAllocAsync(&moved, bytes, lane->gpu.stream) : cuMemAlloc(&moved, bytes));
    LOG(cuMemcpyDtoDAsync(moved, lane->gpu.buffer, bytes, lane->gpu.stream));
    /* cuMemFree does not wait for work on stream-ordered memory. */
    if (lane->buffer_is_async && !is_async)
        LOG(cuStreamSynchronize(lane->gpu.stream));
    lane->buffer_is_async = is_async;
    LOG(is_async ? cuMemFreeAsync(lane->gpu.buffer, lane->gpu.stream)
                 : cuMemFree(lane->gpu.buffer));
    lane->gpu.buffer = moved;
}

/* Every lane uses the same few sizes, and frees with work still on its way. */
static void use_a_temporary(struct lane *lane) {
    size_t bytes = 256U << pick(lane, 3), pitch;
    unsigned way = pick(lane, 8);
    unsigned long long id;
    CUdeviceptr temporary;
    LOG(way ? cuMemAlloc(&temporary, bytes) : cuMemAllocPitch(&temporary, &pitch, bytes, 1, 4));
    LOG(cuMemsetD32Async(temporary, pick(lane, 1000), 1, lane->gpu.stream));
    LOG(cuMemcpyDtoDAsync(some_word(lane), temporary, 4, lane->gpu.stream));
    if (way == 1)
        LOG(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, temporary));
    if (way == 2)
        LOG(cuMemFree(temporary + 128));
    if (way == 3)
        LOG(cuCtxSynchronize());
    LOG(way == 4 ? cuMemFreeAsync(temporary, lane->gpu.stream) : cuMemFree(temporary));
    if (way == 5)
        LOG(cuMemAlloc(&temporary, pick(lane, 2) ? 0 : SIZE_MAX / 2));
}

static void step_on_host(void *word) { *(uint32_t *)word = 17 * *(uint32_t *)word + 1; }

static void call_host(struct lane *lane) {
    LOG(cuLaunchHostFunc(lane->gpu.stream, step_on_host, lane->gpu.word));
}

static void use_bad_handles(struct lane *lane) {
    void *bad = &lane->random;
    LOG(cuLaunchKernel(bad, 1, 1, 1, 1, 1, 1, 0, lane->gpu.stream, NULL, NULL));
    LOG(cuMemsetD8Async(lane->gpu.buffer, 0, 1, bad));
    LOG(cuEventRecord(bad, lane->gpu.stream));
    LOG(cuStreamQuery(bad));
    LOG(cuMemFree(lane->gpu.buffer + 4));
}

static void replay_a_capture(struct lane *lane) {
    CUgraph graph;
    CUgraphExec executable;
    move_to(lane, NON_BLOCKING);
    LOG(cuStreamBeginCapture(lane->gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch(lane);
    copy(lane);
    launch_struct(lane);
    LOG(cuStreamEndCapture(lane->gpu.stream, &graph));
    LOG(cuGraphInstantiate(&executable, graph, 0));
    for (int i = 0; i < 2; i++) {
        launch(lane);
        LOG(cuGraphLaunch(executable, lane->gpu.stream));
    }
    LOG(cuGraphExecDestroy(executable));
    LOG(cuGraphDestroy(graph));
}

static void use_mapped_memory(struct lane *lane) {
    const CUmemAllocationProp where = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, {lane->device}}};
    CUmemGenericAllocationHandle memory;
    CUdeviceptr address;
    LOG(cuMemCreate(&memory, PAGE, &where, 0));
    LOG(cuMemAddressReserve(&address, PAGE, 0, 0, 0));
    LOG(cuMemMap(address, PAGE, 0, memory, 0));
    LOG(cuMemSetAccess(address, PAGE,
                       &(CUmemAccessDesc){where.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
    for (int i = 0; i < 2; i++)
        LOG(cuMemsetD32Async(address, pick(lane, 1000), 1, lane->gpu.stream));
    LOG(cuMemcpyDtoDAsync(some_word(lane), address, 4, lane->gpu.stream));
    LOG(cuStreamSynchronize(lane->gpu.stream));
    LOG(cuMemUnmap(address, PAGE));
    LOG(cuMemRelease(memory));
    LOG(cuMemAddressFree(address, PAGE));
}

static void retain_and_release(struct lane *lane) {
    CUcontext context;
    LOG(cuDevicePrimaryCtxRetain(&context, lane->device));
    LOG(cuDevicePrimaryCtxRelease(lane->device));
}

static void ask_for_too_much(struct lane *lane) {
    LOG(cuMemAlloc(&(CUdeviceptr){0}, SIZE_MAX / 2));
}

/* The widest work that a call may wait for. */
enum reach { OWN_STREAM, OWN_DEVICE };

static void make_a_call(struct lane *lane, enum reach most) {
    static const struct {
        void (*make)(struct lane *);
        unsigned weight;
        enum reach reach;
    } calls[] = {
        {launch, 72, OWN_STREAM},
        {launch_struct, 45, OWN_STREAM},
        {launch_a_loop, 1, OWN_STREAM},
        {fill, 12, OWN_STREAM},
        {copy, 12, OWN_STREAM},
        {upload, 3, OWN_STREAM},
        {download, 4, OWN_STREAM},
        {use_bad_handles, 3, OWN_DEVICE},
        {use_mapped_memory, 3, OWN_STREAM},
        {retain_and_release, 2, OWN_STREAM},
        {ask_for_too_much, 2, OWN_STREAM},
        {call_host, 1, OWN_STREAM},
        {replace_stream, 2, OWN_STREAM},
        {change_stream, 10, OWN_STREAM},
        {change_attribute, 8, OWN_DEVICE},
        {use_a_temporary, 10, OWN_DEVICE},
        {wait_on_host, 7, OWN_DEVICE},
        {reload_module, 1, OWN_DEVICE},
        {move_memory, 2, OWN_DEVICE},
    };
    unsigned i = 0;
    for (unsigned ticket = pick(lane, 200); ticket >= calls[i].weight;)
        ticket -= calls[i++].weight;
    if (calls[i].reach <= most)
        calls[i].make(lane);
}

/* With the attribute changes of one device queued behind the work of another. */
static void change_another_devices_attribute(struct lane *lane, struct lane *other) {
    for (int i = 0; i < 3; i++)
        launch_struct(lane);
    OK(cuCtxSetCurrent(other->gpu.context));
    change_attribute(other);
    OK(cuCtxSetCurrent(lane->gpu.context));
}

static void stick_or_serve(struct lane *lane, struct lane *stuck) {
    static _Atomic int threads_served;
    if (lane == stuck) {
        move_to(lane, NON_BLOCKING);
        LOG(cuCtxSynchronize());
        OK(cuModuleGetFunction(&lane->gpu.wait_for, lane->gpu.module, "wait_for"));
        block_stream(&lane->gpu);
    }
    pthread_barrier_wait(&round_end);
    for (int i = 0; i < CALLS_WHILE_STUCK; i++)
        if (lane == stuck)
            launch_struct(lane);
        else
            make_a_call(lane, lane->device == stuck->device ? OWN_STREAM : OWN_DEVICE);
    if (lane != stuck && ++threads_served % (LANES - 1) == 0)
        release(&stuck->gpu);
    pthread_barrier_wait(&round_end);
}

static void run_rounds(void *first_lane) {
    for (intptr_t round = 0; round < ROUNDS; round++) {
        struct lane *lane = &lanes[((intptr_t)first_lane + round) % LANES];
        OK(cuCtxSetCurrent(lane->gpu.context));
        for (int i = 0; i < CALLS; i++)
            make_a_call(lane, OWN_DEVICE);
        download(lane);
        pthread_barrier_wait(&round_end);
        stick_or_serve(lane, &lanes[round % LANES]);
        if (lane->current == PER_THREAD)
            move_to(lane, LEGACY);
        for (int i = 0; i < 3; i++)
            launch_struct(lane);
        pthread_barrier_wait(&round_end);
        /* Alone, as other threads' calls would spoil a capture. */
        if (first_lane == NULL) {
            replay_a_capture(lane);
            change_another_devices_attribute(lane, &lanes[(round + 2) % LANES]);
        }
        pthread_barrier_wait(&round_end);
    }
}

SCENE(calls) {
    pthread_t threads[LANES];
    for (int i = 0; i < LANES; i++) {
        struct lane *lane = &lanes[i];
        *lane = (struct lane){.gpu = open_gpu(i * DEVICES / LANES),
                              .device = i * DEVICES / LANES,
                              .random = (uint64_t)atoi(arguments[0]) * LANES + i};
        lane->log = open_memstream(&lane->text, &lane->text_size);
        lane->streams[NON_BLOCKING] = lane->gpu.stream;
        lane->streams[PER_THREAD] = CU_STREAM_PER_THREAD;
        OK(cuStreamCreate(&lane->streams[BLOCKING], 0));
        OK(cuEventCreate(&lane->event, 0));
        OK(cuModuleGetFunction(&lane->step_struct, lane->gpu.module, "step_struct"));
        OK(cuMemsetD32Async(lane->gpu.buffer, 1, BUFFER_WORDS, lane->gpu.stream));
    }
    /* Lets a shim that decides for itself begin to defer. */
    for (int i = 0; i < 20000 && own_segment() && !COUNTER(counters.launches_deferred); i++)
        OK(launch_empty(&lanes[LANES - 1].gpu));
    OK(pthread_barrier_init(&round_end, NULL, LANES));
    for (intptr_t i = 0; i < LANES; i++)
        threads[i] = start_thread(run_rounds, (void *)i);
    for (int i = 0; i < LANES; i++)
        OK(pthread_join(threads[i], NULL));
    for (struct lane *lane = lanes; lane < lanes + LANES; lane++) {
        OK(cuCtxSetCurrent(lane->gpu.context));
        download(lane);
        wait_on_host(lane);
        fclose(lane->log);
        puts(lane->text);
    }
}
