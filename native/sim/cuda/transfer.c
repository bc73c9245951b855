/* Copies and memsets, and when each of them makes the host wait. */
#include "driver.h"

enum side { DEVICE_SIDE, EITHER_SIDE };
enum timing { ASYNC, SYNC };
enum place { ON_DEVICE, PINNED, PAGEABLE };

static CUresult locate(CUdeviceptr address, size_t bytes, enum side side, enum place *place) {
    const struct allocation *allocation = memory_find(address);
    *place = PAGEABLE;
    if (!allocation)
        return address && side == EITHER_SIDE ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    REQUIRE_VALUE(bytes <= allocation->base + allocation->size - address);
    *place = allocation->kind == MEMORY_DEVICE ? ON_DEVICE : PINNED;
    return CUDA_SUCCESS;
}

static CUresult submit(CUstream stream, const struct operation *operation, bool wait) {
    call_costs(LAUNCH_COST);
    TRY(stream_submit(stream, operation));
    return wait && !stream->capture ? stream_finish(stream) : CUDA_SUCCESS;
}

static CUresult copy(CUdeviceptr target, enum side target_side, CUdeviceptr source,
                     enum side source_side, size_t bytes, CUstream stream, enum timing timing) {
    enum place to;
    enum place from;
    TRY(stream_find(stream, &stream));
    if (bytes == 0)
        return CUDA_SUCCESS;
    TRY(locate(target, bytes, target_side, &to));
    TRY(locate(source, bytes, source_side, &from));
    if (timing == SYNC)
        TRY(capture_forbid_stream(stream));
    struct operation operation = {
        .kind = OPERATION_COPY,
        .memory = {target, source, bytes, .pageable_target = to == PAGEABLE,
                   .pageable_source = from == PAGEABLE},
    };
    bool wait = to == PAGEABLE || (to != ON_DEVICE && from != ON_DEVICE) ||
                (timing == SYNC && (to != ON_DEVICE || from != ON_DEVICE));
    /* The program may overwrite a pageable source as soon as the call returns. */
    if (from == PAGEABLE && !wait && !stream->capture) {
        operation.payload = host_pointer(source);
        operation.payload_size = bytes;
    }
    return submit(stream, &operation, wait);
}

#define COPY_API(name, async_name, since, target_type, target_side, source_type, source_side)      \
    STREAM_API(name, _ptds, since, (target_type target, source_type source, size_t bytes),         \
               copy((CUdeviceptr)target, target_side, (CUdeviceptr)source, source_side, bytes,     \
                    STREAM((CUstream)NULL), SYNC))                                                 \
    STREAM_API(async_name, _ptsz, since,                                                           \
               (target_type target, source_type source, size_t bytes, CUstream stream),            \
               copy((CUdeviceptr)target, target_side, (CUdeviceptr)source, source_side, bytes,     \
                    STREAM(stream), ASYNC))

COPY_API(cuMemcpy, cuMemcpyAsync, 4000, CUdeviceptr, EITHER_SIDE, CUdeviceptr, EITHER_SIDE)
COPY_API(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, 3020, CUdeviceptr, DEVICE_SIDE, const void *,
         EITHER_SIDE)
COPY_API(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, 3020, void *, EITHER_SIDE, CUdeviceptr, DEVICE_SIDE)
COPY_API(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, 3020, CUdeviceptr, DEVICE_SIDE, CUdeviceptr,
         DEVICE_SIDE)

API(cuMemcpyPeer, 4000,
    (CUdeviceptr target, CUcontext to, CUdeviceptr source, CUcontext from, size_t bytes),
    to &&from ? copy(target, DEVICE_SIDE, source, DEVICE_SIDE, bytes, CU_STREAM_LEGACY, SYNC)
              : CUDA_ERROR_INVALID_CONTEXT)

static CUresult fill(CUdeviceptr target, uint32_t pattern, uint32_t size, size_t count,
                     CUstream stream, enum timing timing) {
    enum place place;
    TRY(stream_find(stream, &stream));
    if (count == 0)
        return CUDA_SUCCESS;
    REQUIRE_VALUE(target % size == 0 && count <= SIZE_MAX / size);
    TRY(locate(target, count * size, DEVICE_SIDE, &place));
    struct operation operation = {
        .kind = OPERATION_FILL,
        .memory = {.target = target,
                   .bytes = count * size,
                   .pattern = pattern,
                   .pattern_size = size},
    };
    return submit(stream, &operation, timing == SYNC && place != ON_DEVICE);
}

#define FILL_API(name, type)                                                                       \
    STREAM_API(name##_v2, _ptds, 3020, (CUdeviceptr target, type value, size_t count),             \
               fill(target, value, sizeof value, count, STREAM((CUstream)NULL), SYNC))             \
    STREAM_API(name##Async, _ptsz, 3020,                                                           \
               (CUdeviceptr target, type value, size_t count, CUstream stream),                    \
               fill(target, value, sizeof value, count, STREAM(stream), ASYNC))

FILL_API(cuMemsetD8, unsigned char)
FILL_API(cuMemsetD16, unsigned short)
FILL_API(cuMemsetD32, unsigned)

STREAM_API(cuStreamWriteValue32_v2, _ptsz, 11070,
           (CUstream stream, CUdeviceptr target, cuuint32_t value, unsigned flags),
           flags > CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER
               ? CUDA_ERROR_INVALID_VALUE
               : fill(target, value, sizeof value, 1, STREAM(stream), ASYNC))

/* Stands for a newer driver's function, which no header knows. It writes one word in stream
 * order, and its arguments fill the integer registers, the stack and a vector register. */
EXPORT CUresult cuFutureFill(CUdeviceptr target, CUstream stream, unsigned a, unsigned b,
                             unsigned c, unsigned d, unsigned e, unsigned f, double scale) {
    ENTER(cuFutureFill, 11030);
    uint32_t value = (uint32_t)((a + b + c + d + e + f) * scale);
    return fill(target, value, sizeof value, 1, stream ? stream : CU_STREAM_LEGACY, ASYNC);
}
