/* Stream capture, and the calls that it forbids. */
#include <stdlib.h>

#include "driver.h"

struct capture {
    uint64_t id;
    CUstream origin;
    CUgraph graph;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool spoiled;
};

static struct pool captures = POOL(struct capture, 256);
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static CUresult spoil(struct capture *capture, CUresult error) {
    capture->spoiled = true;
    return error;
}

static CUresult check_unspoiled(const struct capture *capture) {
    return capture->spoiled ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult capture_forbid_stream(CUstream stream) {
    return stream->capture ? spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
                           : CUDA_SUCCESS;
}

static struct capture *blocking_capture(CUcontext context) {
    FOR_EACH(struct CUstream_st, stream, &streams) {
        if (stream->capture && stream->context == context &&
            !(stream->flags & CU_STREAM_NON_BLOCKING))
            return stream->capture;
    }
    return NULL;
}

CUresult capture_forbid_legacy(CUcontext context) {
    struct capture *capture = blocking_capture(context);
    return capture ? spoil(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) : CUDA_SUCCESS;
}

CUresult capture_forbid_context(CUcontext context) {
    FOR_EACH(struct capture, capture, &captures) {
        if (capture->origin->context == context)
            return spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return CUDA_SUCCESS;
}

CUresult capture_forbid_unsafe_call(void) {
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_SUCCESS;
    FOR_EACH(struct capture, capture, &captures) {
        bool forbids = pthread_equal(capture->thread, pthread_self())
                           ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                           : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                 thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (forbids)
            return spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return CUDA_SUCCESS;
}

CUresult capture_add(CUstream stream, const struct operation *operation) {
    CUgraphNode node;
    TRY(check_unspoiled(stream->capture));
    TRY(graph_add(stream->capture->graph, stream->frontier.nodes, stream->frontier.count, operation,
                  &node));
    node_set_clear(&stream->frontier);
    node_set_add(&stream->frontier, node);
    return CUDA_SUCCESS;
}

CUresult capture_record(CUstream stream, CUevent event) {
    TRY(check_unspoiled(stream->capture));
    event->capture_id = stream->capture->id;
    node_set_clear(&event->frontier);
    node_set_merge(&event->frontier, &stream->frontier);
    return CUDA_SUCCESS;
}

CUresult capture_wait(CUstream stream, CUevent event) {
    if (!event->capture_id)
        return event->record_id ? spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
                                : CUDA_SUCCESS;
    FOR_EACH(struct capture, capture, &captures) {
        if (capture->id != event->capture_id)
            continue;
        if (stream == stream->context->legacy_stream)
            return spoil(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        if (stream->capture && stream->capture != capture)
            return spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
        stream->capture = capture;
        node_set_merge(&stream->frontier, &event->frontier);
        return check_unspoiled(capture);
    }
    return CUDA_ERROR_INVALID_VALUE;
}

static void leave(CUstream stream) {
    stream->capture = NULL;
    node_set_clear(&stream->frontier);
}

static void finish(struct capture *capture, bool keep_graph) {
    FOR_EACH(struct CUstream_st, stream, &streams) {
        if (stream->capture == capture)
            leave(stream);
    }
    if (!keep_graph)
        graph_destroy(capture->graph);
    pool_release(&captures, capture);
}

void capture_abandon(CUstream stream) {
    if (stream->capture && stream->capture->origin == stream)
        finish(stream->capture, false);
    leave(stream);
}

static CUresult begin(CUstream stream, CUstreamCaptureMode mode) {
    TRY(stream_find(stream, &stream));
    REQUIRE_VALUE((unsigned)mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    REQUIRE(stream != stream->context->legacy_stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
    CUgraph graph;
    TRY(graph_create(&graph));
    stream->capture = pool_take(&captures);
    if (!stream->capture) {
        graph_destroy(graph);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *stream->capture = (struct capture){next_id(), stream, graph, mode, pthread_self(), false};
    return CUDA_SUCCESS;
}

/* Whether every node leads to the origin stream. A node's dependencies come before it. */
static bool is_joined(const struct capture *capture) {
    const struct node_set *all = &capture->graph->nodes;
    bool *reached = allocate(all->count, sizeof *reached);
    bool joined = true;
    for (size_t i = 0; i < capture->origin->frontier.count; i++)
        reached[capture->origin->frontier.nodes[i]->index] = true;
    for (size_t i = all->count; joined && i-- > 0;) {
        joined = reached[i];
        for (size_t j = 0; j < all->nodes[i]->dependencies.count; j++)
            reached[all->nodes[i]->dependencies.nodes[j]->index] = true;
    }
    free(reached);
    return joined;
}

static CUresult end(CUstream stream, CUgraph *graph) {
    TRY(stream_find(stream, &stream));
    struct capture *capture = stream->capture;
    REQUIRE(capture, CUDA_ERROR_ILLEGAL_STATE);
    if (capture->origin != stream)
        return spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    REQUIRE(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                pthread_equal(capture->thread, pthread_self()),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    CUresult result = check_unspoiled(capture);
    if (result == CUDA_SUCCESS && !is_joined(capture))
        result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    if (graph)
        *graph = result == CUDA_SUCCESS ? capture->graph : NULL;
    finish(capture, graph && *graph);
    return result;
}

static CUresult get_status(CUstream stream, CUstreamCaptureStatus *status) {
    TRY(stream_find(stream, &stream));
    REQUIRE_VALUE(status);
    REQUIRE(stream != stream->context->legacy_stream || !blocking_capture(stream->context),
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream->capture)
        *status = stream->capture->spoiled ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                           : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

static CUresult get_info(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                         CUgraph *graph, const CUgraphNode **nodes, const CUgraphEdgeData **edges,
                         size_t *count) {
    TRY(get_status(stream, status));
    TRY(stream_find(stream, &stream));
    if (id && stream->capture)
        *id = stream->capture->id;
    if (graph && stream->capture)
        *graph = stream->capture->graph;
    if (nodes)
        *nodes = stream->frontier.nodes;
    if (edges)
        *edges = NULL;
    if (count)
        *count = stream->frontier.count;
    return CUDA_SUCCESS;
}

STREAM_API(cuStreamBeginCapture, _ptsz, 10000, (CUstream stream),
           begin(STREAM(stream), CU_STREAM_CAPTURE_MODE_GLOBAL))
STREAM_API(cuStreamBeginCapture_v2, _ptsz, 10010, (CUstream stream, CUstreamCaptureMode mode),
           begin(STREAM(stream), mode))
STREAM_API(cuStreamEndCapture, _ptsz, 10000, (CUstream stream, CUgraph *graph),
           end(STREAM(stream), graph))
STREAM_API(cuStreamIsCapturing, _ptsz, 10000, (CUstream stream, CUstreamCaptureStatus *status),
           get_status(STREAM(stream), status))
STREAM_API(cuStreamGetCaptureInfo_v2, _ptsz, 11030,
           (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
            const CUgraphNode **nodes, size_t *count),
           get_info(STREAM(stream), status, id, graph, nodes, NULL, count))
STREAM_API(cuStreamGetCaptureInfo_v3, _ptsz, 12030,
           (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
            const CUgraphNode **nodes, const CUgraphEdgeData **edges, size_t *count),
           get_info(STREAM(stream), status, id, graph, nodes, edges, count))

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER(cuThreadExchangeStreamCaptureMode, 10010);
    REQUIRE_VALUE(mode && (unsigned)*mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
