/* Contexts, primary and created, and each thread's stack of them. */
#include "driver.h"

enum { STACK_DEPTH = 64 };

struct pool contexts = POOL(struct CUctx_st, 256);

static struct primary {
    CUcontext context;
    unsigned references;
    unsigned flags;
} primaries[MAX_DEVICES];

static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local size_t depth;

static CUcontext top(void) { return depth ? stack[depth - 1] : NULL; }

/* NULL stands for the current context. */
static CUresult find(CUcontext handle, CUcontext *context) {
    *context = handle ? pool_find(&contexts, handle) : top();
    REQUIRE(*context, CUDA_ERROR_INVALID_CONTEXT);
    return (*context)->active ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult context_current(CUcontext *context) {
    TRY(find(NULL, context));
    return (*context)->error;
}

static CUresult activate(CUcontext context, CUdevice device, unsigned flags) {
    *context = (struct CUctx_st){
        .id = next_id(),
        .device = device,
        .flags = flags,
        .limits = {1024, 8650752, 8388608, 2, 2048, 64, 0},
    };
    TRY(stream_create(context, 0, &context->legacy_stream));
    context->active = true;
    this_process->contexts[device_card(device)]++;
    return CUDA_SUCCESS;
}

static void deactivate(CUcontext context) {
    if (!context || !context->active)
        return;
    context->active = false;
    engine_finish(context);
    streams_destroy(context);
    events_destroy(context);
    modules_destroy(context);
    memory_destroy(context);
    memory_charge(context->device, -(int64_t)context->graph_bytes);
    context->graph_nodes = context->graph_bytes = 0;
    this_process->contexts[device_card(context->device)]--;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER(cuDevicePrimaryCtxRetain, 7000);
    REQUIRE_VALUE(context);
    TRY(device_check(device));
    struct primary *primary = &primaries[device];
    if (!primary->context)
        primary->context = pool_take(&contexts);
    REQUIRE(primary->context, CUDA_ERROR_OUT_OF_MEMORY);
    if (!primary->context->active)
        TRY(activate(primary->context, device, primary->flags));
    primary->references++;
    *context = primary->context;
    return CUDA_SUCCESS;
}

static CUresult release_primary(CUdevice device) {
    TRY(device_check(device));
    REQUIRE(primaries[device].references, CUDA_ERROR_INVALID_CONTEXT);
    if (--primaries[device].references == 0)
        deactivate(primaries[device].context);
    return CUDA_SUCCESS;
}

static CUresult reset_primary(CUdevice device) {
    TRY(device_check(device));
    deactivate(primaries[device].context);
    return CUDA_SUCCESS;
}

static CUresult set_primary_flags(CUdevice device, unsigned flags) {
    TRY(device_check(device));
    REQUIRE_VALUE(!(flags & ~(unsigned)CU_CTX_FLAGS_MASK));
    primaries[device].flags = flags;
    if (primaries[device].context)
        primaries[device].context->flags = flags;
    return CUDA_SUCCESS;
}

API(cuDevicePrimaryCtxRelease, 7000, (CUdevice device), release_primary(device))
API(cuDevicePrimaryCtxRelease_v2, 11000, (CUdevice device), release_primary(device))
API(cuDevicePrimaryCtxReset, 7000, (CUdevice device), reset_primary(device))
API(cuDevicePrimaryCtxReset_v2, 11000, (CUdevice device), reset_primary(device))
API(cuDevicePrimaryCtxSetFlags_v2, 11000, (CUdevice device, unsigned flags),
    set_primary_flags(device, flags))

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    ENTER(cuDevicePrimaryCtxGetState, 7000);
    REQUIRE_VALUE(flags && active);
    TRY(device_check(device));
    *flags = primaries[device].flags;
    *active = primaries[device].context && primaries[device].context->active;
    return CUDA_SUCCESS;
}

static CUresult push(CUcontext context) {
    REQUIRE_VALUE(context);
    REQUIRE(pool_find(&contexts, context), CUDA_ERROR_INVALID_CONTEXT);
    REQUIRE(depth < STACK_DEPTH, CUDA_ERROR_OUT_OF_MEMORY);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

static CUresult pop(CUcontext *context) {
    REQUIRE(depth, CUDA_ERROR_INVALID_CONTEXT);
    if (context)
        *context = top();
    depth--;
    return CUDA_SUCCESS;
}

static CUresult create(CUcontext *result, unsigned flags, CUdevice device, bool has_options) {
    REQUIRE_VALUE(result && !(flags & ~(unsigned)CU_CTX_FLAGS_MASK));
    REQUIRE(!has_options, CUDA_ERROR_NOT_SUPPORTED);
    TRY(device_check(device));
    CUcontext context = pool_take(&contexts);
    REQUIRE(context, CUDA_ERROR_OUT_OF_MEMORY);
    TRY(activate(context, device, flags));
    *result = context;
    return push(context);
}

static CUresult destroy(CUcontext context) {
    REQUIRE_VALUE(context);
    TRY(find(context, &context));
    REQUIRE(context != primaries[context->device].context, CUDA_ERROR_INVALID_CONTEXT);
    deactivate(context);
    pool_release(&contexts, context);
    return top() == context ? pop(NULL) : CUDA_SUCCESS;
}

API(cuCtxCreate_v2, 3020, (CUcontext * context, unsigned flags, CUdevice device),
    create(context, flags, device, false))
API(cuCtxCreate_v3, 11040,
    (CUcontext * context, CUexecAffinityParam *affinity, int count, unsigned flags,
     CUdevice device),
    create(context, flags, device, affinity &&count))
API(cuCtxCreate_v4, 12050,
    (CUcontext * context, CUctxCreateParams *options, unsigned flags, CUdevice device),
    create(context, flags, device,
           options && (options->numExecAffinityParams || options->cigParams)))
/* A simulated device cannot be split. */
API(cuGreenCtxCreate, 12040,
    (CUgreenCtx * context, CUdevResourceDesc resources, CUdevice device, unsigned flags),
    context && resources && flags && !device_check(device) ? CUDA_ERROR_NOT_SUPPORTED
                                                           : CUDA_ERROR_INVALID_VALUE)
API(cuCtxDestroy, 2000, (CUcontext context), destroy(context))
API(cuCtxDestroy_v2, 4000, (CUcontext context), destroy(context))
API(cuCtxPushCurrent, 2000, (CUcontext context), push(context))
API(cuCtxPushCurrent_v2, 4000, (CUcontext context), push(context))
API(cuCtxPopCurrent, 2000, (CUcontext * context), pop(context))
API(cuCtxPopCurrent_v2, 4000, (CUcontext * context), pop(context))

CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER(cuCtxSetCurrent, 4000);
    REQUIRE(!context || pool_find(&contexts, context), CUDA_ERROR_INVALID_CONTEXT);
    depth -= depth > 0;
    return context ? push(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    ENTER(cuCtxGetCurrent, 4000);
    REQUIRE_VALUE(context);
    *context = top();
    return CUDA_SUCCESS;
}

static CUresult get_device(CUdevice *device, CUcontext context) {
    REQUIRE_VALUE(device);
    TRY(find(context, &context));
    *device = context->device;
    return CUDA_SUCCESS;
}

static CUresult synchronize(CUcontext context) {
    TRY(find(context, &context));
    TRY(capture_forbid_context(context));
    call_costs(SYNC_COST);
    return engine_finish(context);
}

API(cuCtxGetDevice, 2000, (CUdevice * device), get_device(device, NULL))
API(cuCtxGetDevice_v2, 13000, (CUdevice * device, CUcontext context), get_device(device, context))
API(cuCtxSynchronize, 2000, (void), synchronize(NULL))
API(cuCtxSynchronize_v2, 13000, (CUcontext context), synchronize(context))

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    ENTER(cuCtxGetId, 12000);
    REQUIRE_VALUE(id);
    TRY(find(context, &context));
    *id = context->id;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetApiVersion(CUcontext context, unsigned *version) {
    ENTER(cuCtxGetApiVersion, 3020);
    REQUIRE_VALUE(version);
    TRY(find(context, &context));
    *version = 3020;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned *flags) {
    ENTER(cuCtxGetFlags, 7000);
    CUcontext context;
    REQUIRE_VALUE(flags);
    TRY(find(NULL, &context));
    *flags = context->flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetLimit(size_t *value, CUlimit limit) {
    ENTER(cuCtxGetLimit, 3010);
    CUcontext context;
    REQUIRE_VALUE(value);
    TRY(context_current(&context));
    REQUIRE((size_t)limit < COUNT(context->limits), CUDA_ERROR_UNSUPPORTED_LIMIT);
    *value = context->limits[limit];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
    ENTER(cuCtxSetLimit, 3010);
    CUcontext context;
    TRY(context_current(&context));
    REQUIRE((size_t)limit < COUNT(context->limits), CUDA_ERROR_UNSUPPORTED_LIMIT);
    context->limits[limit] = value;
    return CUDA_SUCCESS;
}

CUresult cuCtxResetPersistingL2Cache(void) {
    ENTER(cuCtxResetPersistingL2Cache, 11000);
    CUcontext context;
    return context_current(&context);
}

/* Every simulated device can reach all memory anyway. */
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    ENTER(cuCtxEnablePeerAccess, 4000);
    REQUIRE_VALUE(peer && !flags);
    return find(peer, &peer);
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    ENTER(cuCtxGetStreamPriorityRange, 5050);
    CUcontext context;
    TRY(context_current(&context));
    if (least)
        *least = 0;
    if (greatest)
        *greatest = GREATEST_PRIORITY;
    return CUDA_SUCCESS;
}
