/* The driver's error log holds the program's errors, and none of APEX's. */
#include "gpu.h"

enum { LOG_BYTES = 25600, KERNELS = 120 };

static void print_message(void *prefix, CUlogLevel level, char *message, size_t length) {
    printf("%s %d %.*s\n", (char *)prefix, level, (int)length, message);
}

/* More new kernels than the log has lines, by both kinds of handle. */
static void use_new_kernels(struct gpu *gpu) {
    for (int i = 0; i < KERNELS; i++) {
        CUlibrary library;
        OK(cuLibraryLoadData(&library, kernels_text(), NULL, NULL, 0, NULL, NULL, 0));
        OK(cuLibraryGetKernel((CUkernel *)&gpu->step, library, "step"));
        if (i % 2)
            OK(cuKernelGetFunction(&gpu->step, (CUkernel)gpu->step));
        OK(step(gpu));
        if (getenv("CUDA_LOG_FILE"))
            INLINE(APEX_LOGGING, step(gpu));
        else
            DEFERRED(step(gpu));
    }
    OK(cuMemcpyAsync(gpu->buffer, (CUdeviceptr)&gpu->steps, 4, gpu->stream));
    verify(gpu);
}

static void allocate_with_no_context(const struct gpu *gpu) {
    CUmemGenericAllocationHandle memory;
    OK(cuCtxSetCurrent(NULL));
    OK(cuMemCreate(&memory, 2 << 20,
                   &(CUmemAllocationProp){CU_MEM_ALLOCATION_TYPE_PINNED,
                                          .location.type = CU_MEM_LOCATION_TYPE_DEVICE},
                   0));
    OK(cuCtxSetCurrent(gpu->context));
}

static void make_an_error(void) { EQUAL(cuMemAlloc(NULL, 4), CUDA_ERROR_INVALID_VALUE); }

static void work_with_one_error(void) {
    struct gpu gpu = open_gpu(0);
    use_new_kernels(&gpu);
    make_an_error();
    allocate_with_no_context(&gpu);
}

CASE(a_callback_hears_only_the_programs_errors, "APEX_LAG_US=1") {
    OK(cuLogsRegisterCallback(print_message, "heard", NULL));
    work_with_one_error();
}

CASE(a_log_file_has_only_the_programs_errors, "APEX_LAG_US=1", "CUDA_LOG_FILE=stdout") {
    work_with_one_error();
}

static void expect_lines(CUlogIterator *from, int count) {
    static char text[LOG_BYTES];
    size_t size = sizeof text;
    OK(cuLogsDumpToMemory(from, text, &size, 0));
    printf("%zu: %.*s", size, (int)size, text);
    for (size_t i = 0; i < size; i++)
        count -= text[i] == '\n';
    EQUAL(count, 0);
}

CASE(a_dump_has_only_the_programs_errors, "APEX_LAG_US=1") {
    struct gpu gpu = open_gpu(0);
    CUlogIterator middle, for_file;
    expect_lines(NULL, 0);
    make_an_error();
    OK(cuLogsCurrent(&middle, 0));
    for_file = middle;
    EQUAL(cuCtxGetLimit(NULL, CU_LIMIT_STACK_SIZE), CUDA_ERROR_INVALID_VALUE);
    use_new_kernels(&gpu);
    make_an_error();
    expect_lines(NULL, 3);
    expect_lines(&middle, 2);
    expect_lines(&middle, 0);
    make_an_error();
    expect_lines(&middle, 1);
    OK(cuLogsDumpToFile(&for_file, "/dev/stdout", 0));
    expect_lines(&for_file, 0);
}
