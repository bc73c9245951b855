/* Jobs that check their own results while something goes wrong, or at an unusual size. */
#include <sys/mman.h>

#include "gpu.h"

enum { WORKERS = 64, DEVICES = 8, ROUNDS = 10, STEPS_A_ROUND = 20, BLOCK_BYTES = 4 << 20 };
enum { MODULES = 10, KERNELS_A_MODULE = 10000, MOST_PARAMETER_BYTES = 32764 };

static void work(struct gpu *gpu) {
    for (int round = 0; round < ROUNDS; round++) {
        CUdeviceptr block;
        OK(cuMemAlloc(&block, BLOCK_BYTES));
        for (int i = 0; i < STEPS_A_ROUND; i++)
            OK(step(gpu));
        OK(cuMemsetD32Async(block, round, 1, gpu->stream));
        EQUAL(read_word(block), round);
        OK(cuMemFree(block));
    }
    verify(gpu);
}

SCENE(works) {
    struct gpu gpu = open_gpu(0);
    work(&gpu);
}

/* Its argument is a shell command, which it runs half way. */
SCENE(is_disturbed) {
    meet_test();
    struct gpu gpu = open_gpu(0);
    work(&gpu);
    meet_test();
    OK(system(arguments[0]));
    work(&gpu);
}

SCENE(works_until_told) {
    struct gpu gpu = open_gpu(0);
    pthread_t listener = start_thread((void (*)(void *))meet_test, NULL);
    do
        work(&gpu);
    while (pthread_tryjoin_np(listener, NULL) != 0);
}

/* After a pause it makes one call, of the kind that its argument names. */
SCENE(rests) {
    struct gpu gpu = open_gpu(0);
    CUdeviceptr block;
    for (int i = 0; i < ROUNDS * 2; i++)
        work(&gpu);
    meet_test();
    if (strcmp(arguments[0], "launch") == 0)
        OK(step(&gpu));
    else if (strcmp(arguments[0], "memset") == 0)
        OK(cuMemsetD32Async(gpu.buffer, 0, 1, gpu.stream));
    else
        OK(cuMemAlloc(&block, BLOCK_BYTES));
    meet_test();
}

SCENE(closes_every_descriptor) {
    struct gpu gpu = open_gpu(0);
    work(&gpu);
    hold_work(&gpu);
    closefrom(STDERR_FILENO + 1);
    /* It takes the lowest number, so a write to a remembered descriptor would land in it. */
    FILE *own = tmpfile();
    meet_test();
    work(&gpu);
    EQUAL(lseek(fileno(own), 0, SEEK_END), 0);
}

SCENE(daemonises) {
    OK(daemon(0, 1));
    alarm(60);
    meet_test();
    case_works();
    puts("done");
}

static pthread_barrier_t *all_started;

static void expect_workers(void) {
    pthread_barrierattr_t shared;
    OK(pthread_barrierattr_init(&shared));
    OK(pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED));
    all_started =
        mmap(NULL, sizeof *all_started, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    OK(pthread_barrier_init(all_started, &shared, WORKERS));
}

static void work_on_device(void *device) {
    struct gpu gpu = open_gpu((int)(intptr_t)device);
    pthread_barrier_wait(all_started);
    work(&gpu);
}

SCENE(many_processes) {
    pid_t children[WORKERS];
    expect_workers();
    for (int i = 0; i < WORKERS; i++)
        if ((children[i] = fork()) == 0) {
            work_on_device(NULL);
            exit(0);
        }
    for (int i = 0; i < WORKERS; i++)
        wait_for_success(children[i]);
}

/* Its argument is how many devices they share. */
SCENE(many_threads) {
    pthread_t threads[WORKERS];
    expect_workers();
    for (intptr_t i = 0; i < WORKERS; i++)
        threads[i] = start_thread(work_on_device, (void *)(i % atoi(arguments[0])));
    for (int i = 0; i < WORKERS; i++)
        OK(pthread_join(threads[i], NULL));
}

SCENE(one_thread_on_every_device) {
    struct gpu gpus[DEVICES];
    for (int i = 0; i < DEVICES; i++)
        gpus[i] = open_gpu(i);
    for (int i = 0; i < DEVICES * ROUNDS * STEPS_A_ROUND; i++) {
        OK(cuCtxSetCurrent(gpus[i % DEVICES].context));
        OK(step(&gpus[i % DEVICES]));
    }
    for (int i = 0; i < DEVICES; i++) {
        OK(cuCtxSetCurrent(gpus[i].context));
        verify(&gpus[i]);
    }
}

/* Kernels like `step`, numbered from `first`, whose value ends a parameter of that size. */
static CUmodule load_steps(int first, int count, int bytes) {
    char *text;
    size_t length;
    FILE *ptx = open_memstream(&text, &length);
    fputs(".version 8.1\n.target sm_70\n.address_size 64\n", ptx);
    for (int i = first; i < first + count; i++)
        fprintf(ptx,
                ".visible .entry step%d(.param .u64 word, .param .align 4 .b8 data[%d]) {\n"
                ".reg .b32 %%r<2>; .reg .b64 %%rd;\n"
                "ld.param.u64 %%rd, [word]; ld.param.u32 %%r0, [data+%d];\n"
                "ld.global.u32 %%r1, [%%rd]; mad.lo.u32 %%r1, %%r1, 31, %%r0;\n"
                "st.global.u32 [%%rd], %%r1; }\n",
                i, bytes, bytes - 4);
    fclose(ptx);
    CUmodule module;
    OK(cuModuleLoadData(&module, text));
    free(text);
    return module;
}

static CUfunction numbered_step(CUmodule module, int number) {
    char name[32];
    CUfunction function;
    snprintf(name, sizeof name, "step%d", number);
    OK(cuModuleGetFunction(&function, module, name));
    return function;
}

SCENE(many_kernels) {
    struct gpu gpu = open_gpu(0);
    for (int first = 0; first < MODULES * KERNELS_A_MODULE; first += KERNELS_A_MODULE) {
        CUmodule module = load_steps(first, KERNELS_A_MODULE, sizeof gpu.steps);
        for (int i = first; i < first + KERNELS_A_MODULE; i++) {
            gpu.step = numbered_step(module, i);
            OK(step(&gpu));
            OK(step(&gpu));
        }
        /* The simulator holds 32,768 functions at a time. */
        OK(cuStreamSynchronize(gpu.stream));
        OK(cuModuleUnload(module));
    }
    verify(&gpu);
}

SCENE(large_parameters) {
    static uint32_t data[(MOST_PARAMETER_BYTES - sizeof(void *)) / sizeof(uint32_t)];
    struct gpu gpu = open_gpu(0);
    CUfunction large = numbered_step(load_steps(0, 1, sizeof data), 0);
    for (int i = 0; i < ROUNDS * STEPS_A_ROUND; i++) {
        next_step(&gpu);
        data[COUNT(data) - 1] = gpu.steps;
        OK(cuLaunchKernel(large, 1, 1, 1, 1, 1, 1, 0, gpu.stream, (void *[]){&gpu.word, data},
                          NULL));
    }
    verify(&gpu);
}

static void work_among_many(void *unused) {
    (void)unused;
    struct gpu gpu = open_gpu(0);
    pthread_barrier_wait(all_started);
    OK(step(&gpu));
    verify(&gpu);
}

SCENE(more_threads_than_slots) {
    pthread_t threads[APEX_MAX_THREADS + 8];
    pthread_barrier_t barrier;
    OK(pthread_barrier_init(all_started = &barrier, NULL, COUNT(threads)));
    for (size_t i = 0; i < COUNT(threads); i++)
        threads[i] = start_thread(work_among_many, NULL);
    for (size_t i = 0; i < COUNT(threads); i++)
        OK(pthread_join(threads[i], NULL));
}

SCENE(fills_the_queue) {
    struct gpu gpu = open_gpu(0);
    while (!COUNTER(counters.inline_launches[APEX_QUEUE_FULL]))
        OK(step(&gpu));
    verify(&gpu);
}

/* Its arguments: the length of a kernel's name, and how many parameters it has. */
SCENE(one_large_kernel) {
    static void *parameters[2048];
    static char name[8192];
    struct gpu gpu = open_gpu(0);
    memset(name, 'k', atoi(arguments[0]));
    char *text;
    size_t length;
    FILE *ptx = open_memstream(&text, &length);
    fprintf(ptx, ".version 8.1\n.target sm_70\n.address_size 64\n.visible .entry %s(", name);
    for (int i = 0; i < atoi(arguments[1]); i++) {
        fprintf(ptx, "%s.param .u32 p%d", i ? ", " : "", i);
        parameters[i] = &gpu.steps;
    }
    fputs(") { ret; }\n", ptx);
    fclose(ptx);
    CUmodule module;
    CUfunction kernel;
    OK(cuModuleLoadData(&module, text));
    OK(cuModuleGetFunction(&kernel, module, name));
    for (int i = 0; i < ROUNDS; i++)
        OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, gpu.stream, parameters, NULL));
    verify(&gpu);
    free(text);
}
