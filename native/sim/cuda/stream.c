/* Streams, the legacy stream's implicit ordering, and host functions. */
#include <sys/param.h>

#include "driver.h"

struct pool streams = POOL(struct CUstream_st, 16384);

static _Thread_local uint64_t thread_id;
static pthread_key_t thread_exit_key;

CUresult stream_create(CUcontext context, unsigned flags, CUstream *stream) {
    *stream = pool_take(&streams);
    REQUIRE(*stream, CUDA_ERROR_OUT_OF_MEMORY);
    **stream = (struct CUstream_st){.context = context, .id = next_id(), .flags = flags};
    return CUDA_SUCCESS;
}

static void retire(CUstream stream) {
    capture_abandon(stream);
    stream->destroyed = true;
    if (!stream->head)
        pool_release(&streams, stream);
}

void streams_destroy(CUcontext context) {
    FOR_EACH(struct CUstream_st, stream, &streams) {
        if (stream->context == context)
            retire(stream);
    }
}

static void retire_thread_streams(void *unused) {
    (void)unused;
    driver_lock();
    FOR_EACH(struct CUstream_st, stream, &streams) {
        if (stream->owner == thread_id)
            retire(stream);
    }
    driver_unlock();
}

__attribute__((constructor)) static void watch_thread_exits(void) {
    pthread_key_create(&thread_exit_key, retire_thread_streams);
}

static CUresult thread_stream(CUcontext context, CUstream *result) {
    if (!thread_id) {
        thread_id = next_id();
        pthread_setspecific(thread_exit_key, &thread_id);
    }
    FOR_EACH(struct CUstream_st, stream, &streams) {
        if (stream->owner == thread_id && stream->context == context && !stream->destroyed) {
            *result = stream;
            return CUDA_SUCCESS;
        }
    }
    TRY(stream_create(context, 0, result));
    (*result)->owner = thread_id;
    return CUDA_SUCCESS;
}

CUresult stream_find(CUstream handle, CUstream *stream) {
    if (handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
        CUcontext context;
        TRY(context_current(&context));
        *stream = context->legacy_stream;
        return handle == CU_STREAM_LEGACY ? CUDA_SUCCESS : thread_stream(context, stream);
    }
    *stream = pool_find(&streams, handle);
    REQUIRE_HANDLE(*stream && !(*stream)->destroyed);
    return (*stream)->context->error;
}

static void wait_for_stream(CUstream stream, CUstream other) {
    if (other->head)
        engine_push(stream,
                    &(struct operation){.kind = OPERATION_WAIT, .sync.mark = engine_tail(other)});
}

static bool blocks_legacy(CUstream stream, CUcontext context) {
    return stream->context == context && stream != context->legacy_stream &&
           !(stream->flags & CU_STREAM_NON_BLOCKING);
}

CUresult stream_order_with_legacy(CUstream stream) {
    CUcontext context = stream->context;
    if (blocks_legacy(stream, context))
        wait_for_stream(stream, context->legacy_stream);
    if (stream != context->legacy_stream)
        return CUDA_SUCCESS;
    TRY(capture_forbid_legacy(context));
    FOR_EACH(struct CUstream_st, other, &streams) {
        if (blocks_legacy(other, context))
            wait_for_stream(stream, other);
    }
    return CUDA_SUCCESS;
}

CUresult stream_submit(CUstream stream, const struct operation *operation) {
    if (stream->capture)
        return capture_add(stream, operation);
    /* Copied first, as the kernel's module can be unloaded while this call waits. */
    struct operation held = operation_copy(operation);
    CUresult result = engine_wait_for_room(stream);
    if (result == CUDA_SUCCESS)
        result = stream_order_with_legacy(stream);
    if (result == CUDA_SUCCESS)
        engine_push(stream, &held);
    operation_clear(&held);
    return result;
}

CUresult stream_finish(CUstream stream) {
    return engine_wait(stream->context, engine_tail(stream));
}

static int clamped_priority(int priority) { return MAX(GREATEST_PRIORITY, MIN(priority, 0)); }

static CUresult create(CUstream *stream, unsigned flags, int priority) {
    CUcontext context;
    TRY(context_current(&context));
    REQUIRE_VALUE(stream && flags <= CU_STREAM_NON_BLOCKING);
    TRY(stream_create(context, flags, stream));
    (*stream)->priority = clamped_priority(priority);
    return CUDA_SUCCESS;
}

static CUresult destroy(CUstream stream) {
    REQUIRE_HANDLE(pool_find(&streams, stream));
    TRY(stream_find(stream, &stream));
    retire(stream);
    return CUDA_SUCCESS;
}

API(cuStreamCreate, 2000, (CUstream * stream, unsigned flags), create(stream, flags, 0))
API(cuStreamCreateWithPriority, 5050, (CUstream * stream, unsigned flags, int priority),
    create(stream, flags, priority))
API(cuStreamDestroy, 2000, (CUstream stream), destroy(stream))
API(cuStreamDestroy_v2, 4000, (CUstream stream), destroy(stream))

static CUresult query(CUstream stream) {
    TRY(stream_find(stream, &stream));
    TRY(capture_forbid_stream(stream));
    REQUIRE(!stream->head, CUDA_ERROR_NOT_READY);
    if (stream != stream->context->legacy_stream)
        return CUDA_SUCCESS;
    TRY(capture_forbid_legacy(stream->context));
    FOR_EACH(struct CUstream_st, other, &streams) {
        REQUIRE(!other->head || !blocks_legacy(other, stream->context), CUDA_ERROR_NOT_READY);
    }
    return CUDA_SUCCESS;
}

static CUresult synchronize(CUstream stream) {
    TRY(stream_find(stream, &stream));
    TRY(capture_forbid_stream(stream));
    if (stream == stream->context->legacy_stream)
        TRY(stream_order_with_legacy(stream));
    call_costs(SYNC_COST);
    return stream_finish(stream);
}

STREAM_API(cuStreamQuery, _ptsz, 2000, (CUstream stream), query(STREAM(stream)))
STREAM_API(cuStreamSynchronize, _ptsz, 2000, (CUstream stream), synchronize(STREAM(stream)))

#define STREAM_GETTER(name, since, type, field)                                                    \
    static CUresult get_for_##name(CUstream stream, type result) {                                 \
        REQUIRE_VALUE(result);                                                                     \
        TRY(stream_find(stream, &stream));                                                         \
        *result = stream->field;                                                                   \
        return CUDA_SUCCESS;                                                                       \
    }                                                                                              \
    STREAM_API(name, _ptsz, since, (CUstream stream, type result),                                 \
               get_for_##name(STREAM(stream), result))

STREAM_GETTER(cuStreamGetFlags, 5050, unsigned *, flags)
STREAM_GETTER(cuStreamGetPriority, 5050, int *, priority)
STREAM_GETTER(cuStreamGetId, 12000, unsigned long long *, id)
STREAM_GETTER(cuStreamGetDevice, 12080, CUdevice *, context->device)
STREAM_GETTER(cuStreamGetCtx, 9020, CUcontext *, context)

static CUresult get_contexts(CUstream stream, CUcontext *context, CUgreenCtx *green) {
    if (green)
        *green = NULL;
    return get_for_cuStreamGetCtx(stream, context);
}

STREAM_API(cuStreamGetCtx_v2, _ptsz, 12050,
           (CUstream stream, CUcontext *context, CUgreenCtx *green),
           get_contexts(STREAM(stream), context, green))

/* The other attributes are hints, which change no result. */
static CUresult set_attribute(CUstream stream, CUstreamAttrID id, const CUstreamAttrValue *value) {
    TRY(stream_find(stream, &stream));
    REQUIRE_VALUE(value && (id == CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW ||
                            id == CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN ||
                            id == CU_LAUNCH_ATTRIBUTE_PRIORITY));
    if (id == CU_LAUNCH_ATTRIBUTE_PRIORITY)
        stream->priority = clamped_priority(value->priority);
    return CUDA_SUCCESS;
}

STREAM_API(cuStreamSetAttribute, _ptsz, 11000,
           (CUstream stream, CUstreamAttrID id, const CUstreamAttrValue *value),
           set_attribute(STREAM(stream), id, value))

static CUresult call_host(CUstream stream, CUstream handle, CUhostFn function,
                          CUstreamCallback callback, void *data) {
    TRY(stream_find(stream, &stream));
    REQUIRE_VALUE(function || callback);
    if (callback)
        TRY(capture_forbid_stream(stream));
    return stream_submit(stream, &(struct operation){.kind = OPERATION_HOST,
                                                     .host = {function, callback, handle, data}});
}

STREAM_API(cuLaunchHostFunc, _ptsz, 10000, (CUstream stream, CUhostFn function, void *data),
           call_host(STREAM(stream), stream, function, NULL, data))
STREAM_API(cuStreamAddCallback, _ptsz, 5000,
           (CUstream stream, CUstreamCallback callback, void *data, unsigned flags),
           flags ? CUDA_ERROR_INVALID_VALUE
                 : call_host(STREAM(stream), stream, NULL, callback, data))
