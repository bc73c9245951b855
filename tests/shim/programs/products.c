/* Captured matrix calls, for test_reorder.py to read their plans. A graph fills every tensor, makes
 * the calls, and then copies every tensor out, so its edges show what the calls read and write. */
#include "blas.h"
#include "gpu.h"

struct device {
    int8_t type, index;
};
void report_tensor(
    void *tensor, int64_t change, size_t allocated, size_t reserved,
    struct device device) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");

enum { A, B, C, D, ALPHA, BETA, WORKSPACE, OTHER, TENSORS };
enum { TENSOR_BYTES = 512, ONE = 0x3f800000 };

static struct gpu gpu;
static float *tensors[TENSORS];
static CUdeviceptr results;
static const float half = 0.5F;

static void set_up(void) {
    CUdeviceptr segment;
    gpu = open_gpu(0);
    OK(cuMemAlloc(&segment, TENSORS * TENSOR_BYTES));
    OK(cuMemAlloc(&results, TENSORS * sizeof(float)));
    for (int i = 0; i < TENSORS; i++) {
        tensors[i] = (float *)(segment + i * TENSOR_BYTES);
        report_tensor(tensors[i], TENSOR_BYTES, 0, 0, (struct device){.type = 1});
    }
}

static void begin(void) {
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (int i = 0; i < TENSORS; i++)
        OK(cuMemsetD32Async((CUdeviceptr)tensors[i], ONE + (i << 20), 1, gpu.stream));
}

/* The first launch is in the program's order. */
static void end_and_replay(void) {
    CUgraph graph;
    CUgraphExec executable;
    uint32_t first[TENSORS];
    for (int i = 0; i < TENSORS; i++)
        OK(cuMemcpyDtoDAsync(results + i * sizeof(float), (CUdeviceptr)tensors[i], sizeof(float),
                             gpu.stream));
    OK(cuStreamEndCapture(gpu.stream, &graph));
    OK(cuGraphInstantiate(&executable, graph, 0));
    for (int round = 0; COUNTER(counters.launches_reordered) < 1000; round++) {
        OK(cuGraphLaunch(executable, gpu.stream));
        for (int i = 0; i < TENSORS; i++) {
            uint32_t result = read_word(results + i * sizeof(float));
            first[i] = round ? first[i] : result;
            EQUAL(result, first[i]);
        }
    }
}

static void split(handle blas, const float *alpha, const float *beta, int output) {
    OK(cublasSgemm_v2(blas, OPERATION_THAT_SPLITS, 0, 1, 1, 1, alpha, tensors[A], 1, tensors[B], 1,
                      beta, tensors[output], 1));
}

/* Its settings are made twice, as the second time they are queued. */
static handle new_handle(void) {
    handle blas;
    OK(cublasCreate_v2(&blas));
    for (int i = 0; i < 2; i++) {
        OK(cublasSetWorkspace_v2(blas, tensors[OTHER], sizeof(float)));
        OK(cublasSetStream_v2(blas, gpu.stream));
        split(blas, &half, &half, C);
    }
    return blas;
}

SCENE(given_workspace) {
    set_up();
    handle blas = new_handle();
    OK(cublasSetWorkspace_v2(blas, tensors[WORKSPACE], sizeof(float)));
    OK(cublasSetPointerMode_v2(blas, POINTERS_ON_DEVICE));
    begin();
    split(blas, tensors[ALPHA], tensors[BETA], C);
    end_and_replay();
}

/* Two calls on one handle and a third on another. No kernel is seen to use a workspace. */
SCENE(default_workspace) {
    set_up();
    handle blas = new_handle(), other = new_handle();
    begin();
    for (int i = 0; i < 3; i++)
        OK(cublasSgemm_v2(i < 2 ? blas : other, 0, 0, 1, 1, 1, &half, tensors[A], 1, tensors[B], 1,
                          &half, tensors[C + i], 1));
    end_and_replay();
}

SCENE(cleared_workspace) {
    set_up();
    handle blas = new_handle();
    begin();
    split(blas, &half, &half, C);
    split(blas, &half, &half, D);
    end_and_replay();
}

/* The arguments are an attribute that points to OTHER, the epilogue and the batch mode. */
SCENE(lt) {
    handle blas;
    descriptor operation, layout;
    int epilogue = atoi(arguments[1]), batch_mode = atoi(arguments[2]), mode = POINTERS_ON_DEVICE;
    set_up();
    OK(cublasLtCreate(&blas));
    OK(cublasLtMatmulDescCreate(&operation, COMPUTE_32F, REAL_32F));
    OK(cublasLtMatrixLayoutCreate(&layout, REAL_32F, 1, 1, 1));
    OK(cublasLtMatmulDescSetAttribute(operation, MATMUL_POINTER_MODE, &mode, sizeof mode));
    OK(cublasLtMatmulDescSetAttribute(operation, MATMUL_EPILOGUE, &epilogue, sizeof epilogue));
    OK(cublasLtMatmulDescSetAttribute(operation, atoi(arguments[0]), &tensors[OTHER],
                                      sizeof(void *)));
    OK(cublasLtMatrixLayoutSetAttribute(layout, LAYOUT_BATCH_MODE, &batch_mode, sizeof batch_mode));
    begin();
    OK(cublasLtMatmul(blas, operation, tensors[ALPHA], tensors[A], layout, tensors[B], layout,
                      tensors[BETA], tensors[C], layout, tensors[D], layout, NULL,
                      tensors[WORKSPACE], sizeof(float), gpu.stream));
    end_and_replay();
}
