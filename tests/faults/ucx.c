/* Jobs that use UCX, which hooks functions by rewriting their first instructions. */
#include <malloc.h>
#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>

#include "gpu.h"

enum { LAUNCHES = 300, BYTES = 4096 };

/* Exported, but in no header that every version installs. */
ucs_status_t ucm_bistro_patch(void *function, void *hook, const char *name, void **original,
                              void *restore_point);

static __typeof__(cuMemAlloc) *original_allocate;
static __typeof__(cuLaunchKernel) *original_launch;
static int allocations, frees, launches;

static CUresult allocate_hook(CUdeviceptr *address, size_t bytes) {
    allocations++;
    return original_allocate(address, bytes);
}

static CUresult launch_hook(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                            unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                            CUstream stream, void **parameters, void **extra) {
    launches++;
    return original_launch(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared,
                           stream, parameters, extra);
}

static void work(struct gpu *gpu) {
    for (int i = 0; i < LAUNCHES; i++)
        OK(step(gpu));
    verify(gpu);
}

/* Returns how often: linked, by dlsym, and as the runtime does for either default stream. */
static int allocate_in_every_way(void) {
    __typeof__(cuMemAlloc) *ways[4] = {cuMemAlloc,
                                       dlsym(open_library("libcuda.so.1", 0), "cuMemAlloc_v2")};
    OK(cuGetProcAddress("cuMemAlloc", (void **)&ways[2], 12000, 0, NULL));
    OK(cuGetProcAddress("cuMemAlloc", (void **)&ways[3], 13000,
                        CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL));
    for (size_t i = 0; i < COUNT(ways); i++) {
        CUdeviceptr address;
        OK(ways[i](&address, BYTES));
        OK(cuMemFree(address));
    }
    return COUNT(ways);
}

static void patch(const char *name, void *hook, void *original) {
    OK(ucm_bistro_patch(dlsym(RTLD_NEXT, name), hook, name, original, NULL));
}

SCENE(patches_the_driver) {
    struct gpu gpu = open_gpu(0);
    patch("cuMemAlloc_v2", allocate_hook, &original_allocate);
    patch("cuLaunchKernel", launch_hook, &original_launch);
    int expected = allocate_in_every_way();
    EQUAL(allocations, expected);
    work(&gpu);
    /* Launches take a shorter route during a capture, and turn back from it afterwards. */
    CUstream captured;
    CUgraph graph;
    OK(cuStreamCreate(&captured, CU_STREAM_NON_BLOCKING));
    for (int i = 0; i < LAUNCHES / 3; i++) {
        OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_RELAXED));
        OK(step(&gpu));
        OK(step(&gpu));
        OK(cuStreamEndCapture(captured, &graph));
        OK(step(&gpu));
    }
    verify(&gpu);
    EQUAL(launches, 2 * LAUNCHES);
    EQUAL(COUNTER(counters.launches), 1 + 2 * LAUNCHES);
}

static void count_event(ucm_event_type_t type, ucm_event_t *event, void *unused) {
    (void)unused;
    allocations += type == UCM_EVENT_MEM_TYPE_ALLOC && event->mem_type.size == BYTES;
    frees += type == UCM_EVENT_MEM_TYPE_FREE && event->mem_type.size == BYTES;
}

static ucp_context_h start_ucx(void) {
    ucp_context_h context;
    ucp_params_t parameters = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    OK(ucp_init(&parameters, NULL, &context));
    return context;
}

SCENE(hooks_device_memory) {
    struct gpu gpu = open_gpu(0);
    ucp_context_h context = start_ucx();
    OK(ucm_set_event_handler(UCM_EVENT_MEM_TYPE_ALLOC | UCM_EVENT_MEM_TYPE_FREE, 0, count_event,
                             NULL));
    allocations = 0;
    int expected = allocate_in_every_way();
    EQUAL(allocations, expected);
    EQUAL(frees, expected);
    hold_work(&gpu);
    verify(&gpu);
    ucp_cleanup(context);
}

static void note_unmapping(ucm_event_type_t type, ucm_event_t *event, void *address) {
    char *start = event->vm_unmapped.address;
    frees += type && (size_t)((char *)address - start) < event->vm_unmapped.size;
}

/* malloc_trim calls madvise from inside the C library, so only a patch on the real one sees it. */
static void expect_trimming_to_be_seen(void) {
    enum { BLOCK_BYTES = 100000 };
    char *block = malloc(BLOCK_BYTES), *above = malloc(BLOCK_BYTES);
    OK(ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, 0, note_unmapping, block + BLOCK_BYTES / 2));
    free(block);
    malloc_trim(0);
    CHECK(frees);
    free(above);
}

SCENE(hooks_host_memory) {
    ucp_context_h context = start_ucx();
    expect_trimming_to_be_seen();
    struct gpu gpu = open_gpu(0);
    hold_work(&gpu);
    work(&gpu);
    ucp_cleanup(context);
}
