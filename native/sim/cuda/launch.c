/* Kernel launches: everything that the real driver checks before it returns. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "driver.h"

enum { MAX_CLUSTER_BLOCKS = 8 };

static bool within(const uint32_t size[3], uint32_t x, uint32_t y, uint32_t z) {
    return size[0] - 1 < x && size[1] - 1 < y && size[2] - 1 < z;
}

static CUresult check_cluster(const uint32_t cluster[3], const uint32_t grid[3]) {
    for (int axis = 0; axis < 3; axis++)
        REQUIRE(cluster[axis] - 1 < MAX_CLUSTER_BLOCKS && grid[axis] % cluster[axis] == 0,
                CUDA_ERROR_INVALID_CLUSTER_SIZE);
    return ptx_volume(cluster) <= MAX_CLUSTER_BLOCKS ? CUDA_SUCCESS
                                                     : CUDA_ERROR_INVALID_CLUSTER_SIZE;
}

static CUresult apply_attribute(const CUlaunchAttribute *attribute, struct ptx_launch *launch) {
    const CUlaunchAttributeValue *value = &attribute->value;
    switch (attribute->id) {
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
        launch->cooperative = value->cooperative;
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
        return check_cluster(
            (uint32_t[]){value->clusterDim.x, value->clusterDim.y, value->clusterDim.z},
            launch->grid);
    case CU_LAUNCH_ATTRIBUTE_IGNORE:
    case CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
    case CU_LAUNCH_ATTRIBUTE_PRIORITY:
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP:
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
        return CUDA_SUCCESS; /* hints */
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

static CUresult check_shape(const struct ptx_launch *launch, const struct launchable *function) {
    const uint32_t *required = launch->kernel->required_block;
    REQUIRE_VALUE(within(launch->grid, INT_MAX, MAX_GRID_YZ, MAX_GRID_YZ));
    REQUIRE_VALUE(within(launch->block, MAX_BLOCK_THREADS, MAX_BLOCK_THREADS, MAX_BLOCK_Z));
    REQUIRE_VALUE(ptx_volume(launch->block) <= (uint64_t)function->max_threads);
    REQUIRE_VALUE(!required[0] || memcmp(required, launch->block, sizeof launch->block) == 0);
    REQUIRE_VALUE(launch->dynamic_shared <= (uint32_t)function->max_dynamic_shared);
    return CUDA_SUCCESS;
}

static uint64_t resident_blocks(const struct ptx_launch *launch) {
    return MULTIPROCESSORS *
           MIN(BLOCKS_PER_MULTIPROCESSOR, THREADS_PER_MULTIPROCESSOR / ptx_volume(launch->block));
}

static CUresult unpack_extra(const struct ptx_kernel *code, void **extra, char *packed) {
    const void *buffer = NULL;
    const size_t *size = NULL;
    for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = extra[1];
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    if (code->parameter_bytes == 0)
        return CUDA_SUCCESS;
    REQUIRE_VALUE(buffer && size && *size >= code->parameter_bytes);
    memcpy(packed, buffer, code->parameter_bytes);
    return CUDA_SUCCESS;
}

static CUresult pack(const struct ptx_kernel *code, void **parameters, void **extra, char *packed) {
    if (extra)
        return parameters ? CUDA_ERROR_INVALID_VALUE : unpack_extra(code, extra, packed);
    for (size_t i = 0; i < code->parameter_count; i++) {
        REQUIRE_VALUE(parameters && parameters[i]);
        memcpy(packed + code->parameters[i].offset, parameters[i], code->parameters[i].size);
    }
    return CUDA_SUCCESS;
}

CUresult launch_prepare(CUcontext context, const CUlaunchConfig *config, CUfunction function,
                        void **parameters, void **extra, struct operation *operation) {
    struct launchable launchable;
    *operation = (struct operation){.kind = OPERATION_KERNEL};
    TRY(function_resolve(function, context, &launchable));
    operation->function = launchable.function;
    struct ptx_launch *launch = &operation->launch;
    *launch = (struct ptx_launch){
        .kernel = launchable.code,
        .id = next_id(),
        .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
        .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
        .dynamic_shared = config->sharedMemBytes,
    };
    TRY(check_shape(launch, &launchable));
    REQUIRE_VALUE(config->attrs || !config->numAttrs);
    for (unsigned i = 0; i < config->numAttrs; i++)
        TRY(apply_attribute(&config->attrs[i], launch));
    REQUIRE(!launch->cooperative || ptx_volume(launch->grid) <= resident_blocks(launch),
            CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    operation->payload_size = launchable.code->parameter_bytes;
    operation->payload = allocate(operation->payload_size, 1);
    return pack(launchable.code, parameters, extra, operation->payload);
}

static CUresult launch(const CUlaunchConfig *config, CUstream stream, CUfunction function,
                       void **parameters, void **extra) {
    struct operation operation;
    TRY(stream_find(stream, &stream));
    CUresult result =
        launch_prepare(stream->context, config, function, parameters, extra, &operation);
    if (result == CUDA_SUCCESS)
        result = stream_submit(stream, &operation);
    free(operation.payload);
    TRY(result);
    call_costs(LAUNCH_COST);
    return settings.launch_blocking && !stream->capture ? stream_finish(stream) : CUDA_SUCCESS;
}

static CUlaunchAttribute cooperative = {.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
                                        .value.cooperative = 1};

#define SHAPE_PARAMETERS                                                                           \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,         \
        unsigned block_z, unsigned shared, CUstream stream
#define CONFIG(attributes, count)                                                                  \
    (&(CUlaunchConfig){grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream,          \
                       attributes, count})

STREAM_API(cuLaunchKernel, _ptsz, 4000,
           (CUfunction function, SHAPE_PARAMETERS, void **parameters, void **extra),
           launch(CONFIG(NULL, 0), STREAM(stream), function, parameters, extra))
STREAM_API(cuLaunchCooperativeKernel, _ptsz, 9000,
           (CUfunction function, SHAPE_PARAMETERS, void **parameters),
           launch(CONFIG(&cooperative, 1), STREAM(stream), function, parameters, NULL))
STREAM_API(cuLaunchKernelEx, _ptsz, 11060,
           (const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra),
           config ? launch(config, STREAM(config->hStream), function, parameters, extra)
                  : CUDA_ERROR_INVALID_VALUE)
