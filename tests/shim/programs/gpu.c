#include "gpu.h"

#include "kernels.h"

const char *kernels_text(void) { return kernels_ptx; }

struct gpu open_gpu(int device) {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
    return prepare_gpu();
}

struct gpu prepare_gpu(void) {
    struct gpu gpu = {};
    OK(cuCtxGetCurrent(&gpu.context));
    OK(cuModuleLoadData(&gpu.module, kernels_ptx));
    OK(cuModuleGetFunction(&gpu.step, gpu.module, "step"));
    OK(cuModuleGetFunction(&gpu.empty, gpu.module, "empty"));
    OK(cuModuleGetFunction(&gpu.wait_for, gpu.module, "wait_for"));
    OK(cuStreamCreate(&gpu.stream, CU_STREAM_NON_BLOCKING));
    OK(cuMemHostAlloc((void **)&gpu.word, 2 * sizeof *gpu.word, CU_MEMHOSTALLOC_DEVICEMAP));
    OK(cuMemAlloc(&gpu.buffer, BUFFER_WORDS * sizeof(uint32_t)));
    gpu.flag = gpu.word + 1;
    *gpu.word = *gpu.flag = 0;
    OK(step(&gpu));
    verify(&gpu);
    return gpu;
}

void **next_step(struct gpu *gpu) {
    static _Thread_local void *parameters[2];
    gpu->expected = 31 * gpu->expected + ++gpu->steps;
    parameters[0] = &gpu->word;
    parameters[1] = &gpu->steps;
    return parameters;
}

CUresult step(struct gpu *gpu) {
    return cuLaunchKernel(gpu->step, 1, 1, 1, 1, 1, 1, 0, gpu->stream, next_step(gpu), NULL);
}

CUresult launch_empty(const struct gpu *gpu) {
    return cuLaunchKernel(gpu->empty, 1, 1, 1, 1, 1, 1, 0, gpu->stream, NULL, NULL);
}

void block_stream(struct gpu *gpu) {
    __atomic_store_n(gpu->flag, 0, __ATOMIC_RELEASE);
    OK(cuLaunchKernel(gpu->wait_for, 1, 1, 1, 1, 1, 1, 0, gpu->stream, (void *[]){&gpu->flag},
                      NULL));
}

void release(struct gpu *gpu) { __atomic_store_n(gpu->flag, 1, __ATOMIC_RELEASE); }

void hold_work(struct gpu *gpu) {
    OK(step(gpu));
    for (int i = 0; i < HELD_LAUNCHES; i++)
        DEFERRED(step(gpu));
}

void verify(struct gpu *gpu) {
    OK(cuStreamSynchronize(gpu->stream));
    EQUAL(*gpu->word, gpu->expected);
}

uint32_t read_word(CUdeviceptr address) {
    uint32_t word;
    OK(cuCtxSynchronize());
    OK(cuMemcpyDtoH(&word, address, sizeof word));
    return word;
}

static const struct apex_segment *segment;

static void find_segment(void) {
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (!segment && fgets(line, sizeof line, maps))
        if (strstr(line, ".apex\n"))
            segment = (void *)strtoull(line, NULL, 16);
    fclose(maps);
    EQUAL(segment != NULL, getenv("EXPECT_SEGMENT") != NULL);
}

const struct apex_segment *own_segment(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_segment);
    return segment;
}

/* Like any reader of the segment, it takes no lock. */
__attribute__((no_sanitize("thread"))) uint64_t read_counter(size_t offset) {
    return own_segment() ? *(volatile uint64_t *)((char *)segment + offset) : 0;
}

__attribute__((no_sanitize("thread"))) enum apex_reason feature_reason(enum apex_feature feature) {
    return *(const volatile uint32_t *)&own_segment()->features[feature].reason;
}
