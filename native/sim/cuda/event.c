/* Events. An interprocess event keeps two counters in a page that other processes can map. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

struct shared_event {
    uint64_t recorded;
    uint64_t completed;
};

static struct pool events = POOL(struct CUevent_st, 65536);

static CUresult find(CUevent event) {
    REQUIRE_HANDLE(pool_find(&events, event));
    return event->context->error;
}

static struct mark latest_record(CUevent event) {
    if (!event->shared)
        return event->mark;
    return (struct mark){NULL, &event->shared->completed,
                         __atomic_load_n(&event->shared->recorded, __ATOMIC_ACQUIRE)};
}

/* The page is never unmapped, since queued waits may outlive the event. */
static struct shared_event *map_shared(int file) {
    if (file < 0)
        return NULL;
    void *page = MAP_FAILED;
    if (ftruncate(file, sizeof(struct shared_event)) == 0)
        page = mmap(NULL, sizeof(struct shared_event), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (page != MAP_FAILED)
        return page;
    close(file);
    return NULL;
}

static void release(CUevent event) {
    if (event->shared)
        close(event->shared_file);
    node_set_clear(&event->frontier);
    pool_release(&events, event);
}

/* `path` names another process's interprocess event. */
static CUresult create(CUevent *result, unsigned flags, const char *path) {
    CUcontext context;
    TRY(context_current(&context));
    REQUIRE_VALUE(result && flags < 2 * CU_EVENT_INTERPROCESS);
    REQUIRE_VALUE(!(flags & CU_EVENT_INTERPROCESS) || flags & CU_EVENT_DISABLE_TIMING);
    CUevent event = pool_take(&events);
    REQUIRE(event, CUDA_ERROR_OUT_OF_MEMORY);
    event->context = context;
    event->flags = flags;
    if (flags & CU_EVENT_INTERPROCESS) {
        event->shared_file =
            path ? open(path, O_RDWR | O_CLOEXEC) : memfd_create("simulated-event", MFD_CLOEXEC);
        event->shared = map_shared(event->shared_file);
        if (!event->shared) {
            release(event);
            return path ? CUDA_ERROR_INVALID_HANDLE : CUDA_ERROR_OPERATING_SYSTEM;
        }
    }
    *result = event;
    return CUDA_SUCCESS;
}

static CUresult destroy(CUevent event) {
    TRY(find(event));
    release(event);
    return CUDA_SUCCESS;
}

void events_destroy(CUcontext context) {
    FOR_EACH(struct CUevent_st, event, &events) {
        if (event->context == context)
            release(event);
    }
}

API(cuEventCreate, 2000, (CUevent * event, unsigned flags), create(event, flags, NULL))
API(cuEventDestroy, 2000, (CUevent event), destroy(event))
API(cuEventDestroy_v2, 4000, (CUevent event), destroy(event))

CUresult cuIpcGetEventHandle(CUipcEventHandle *handle, CUevent event) {
    ENTER(cuIpcGetEventHandle, 4010);
    TRY(find(event));
    REQUIRE_VALUE(handle && event->shared);
    *handle = (CUipcEventHandle){};
    (void)snprintf(handle->reserved, sizeof handle->reserved, "/proc/%d/fd/%d", getpid(),
                   event->shared_file);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenEventHandle(CUevent *event, CUipcEventHandle handle) {
    ENTER(cuIpcOpenEventHandle, 4010);
    /* A stale handle may name a descriptor that is now some other file. */
    static const char expected[] = "/memfd:simulated-event";
    char target[sizeof expected] = "";
    handle.reserved[sizeof handle.reserved - 1] = '\0';
    REQUIRE_HANDLE(readlink(handle.reserved, target, sizeof target - 1) > 0 &&
                   strcmp(target, expected) == 0);
    return create(event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING, handle.reserved);
}

void event_complete(const struct operation *record) {
    if (record->sync.event && record->sync.event->record_id == record->sync.id)
        record->sync.event->time = now_ns();
    struct mark mark = record->sync.mark;
    if (mark.counter && !mark_reached(mark))
        __atomic_store_n(mark.counter, mark.serial, __ATOMIC_RELEASE);
}

static CUresult record(CUevent event, CUstream stream, unsigned flags) {
    TRY(stream_find(stream, &stream));
    TRY(find(event));
    REQUIRE_HANDLE(event->context == stream->context);
    REQUIRE_VALUE(flags <= CU_EVENT_RECORD_EXTERNAL);
    REQUIRE(!flags, stream->capture ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_ILLEGAL_STATE);
    if (stream->capture)
        return capture_record(stream, event);
    TRY(engine_wait_for_room(stream));
    TRY(stream_order_with_legacy(stream));
    struct operation operation = {.kind = OPERATION_RECORD, .sync = {event, {}, next_id()}};
    if (event->shared) {
        __atomic_add_fetch(&event->shared->recorded, 1, __ATOMIC_ACQ_REL);
        operation.sync.mark = latest_record(event);
    }
    event->record_id = operation.sync.id;
    event->capture_id = event->context_serial = 0;
    engine_push(stream, &operation);
    event->mark = engine_tail(stream);
    return CUDA_SUCCESS;
}

/* Such a record can be queried, but not waited for. */
CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
    ENTER(cuCtxRecordEvent, 12050);
    TRY(find(event));
    REQUIRE_HANDLE(event->context == context);
    TRY(capture_forbid_context(context));
    event->mark = (struct mark){};
    event->capture_id = 0;
    event->context_serial = engine_tail(NULL).serial;
    return CUDA_SUCCESS;
}

static bool context_has_reached(CUcontext context, uint64_t serial) {
    FOR_EACH(struct CUstream_st, stream, &streams) {
        if (stream->context == context && !mark_reached((struct mark){stream, NULL, serial}))
            return false;
    }
    return true;
}

static CUresult wait_in_stream(CUstream stream, CUevent event, unsigned flags) {
    TRY(stream_find(stream, &stream));
    TRY(find(event));
    REQUIRE_VALUE(flags <= CU_EVENT_WAIT_EXTERNAL);
    REQUIRE(!flags, stream->capture ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_ILLEGAL_STATE);
    if (stream->capture || event->capture_id)
        return capture_wait(stream, event);
    return stream_submit(
        stream, &(struct operation){.kind = OPERATION_WAIT, .sync.mark = latest_record(event)});
}

STREAM_API(cuEventRecord, _ptsz, 2000, (CUevent event, CUstream stream),
           record(event, STREAM(stream), 0))
STREAM_API(cuEventRecordWithFlags, _ptsz, 11010, (CUevent event, CUstream stream, unsigned flags),
           record(event, STREAM(stream), flags))
STREAM_API(cuStreamWaitEvent, _ptsz, 3020, (CUstream stream, CUevent event, unsigned flags),
           wait_in_stream(STREAM(stream), event, flags))

static CUresult query(CUevent event) {
    TRY(find(event));
    REQUIRE(!event->capture_id, CUDA_ERROR_CAPTURED_EVENT);
    TRY(capture_forbid_unsafe_call());
    REQUIRE(!event->context_serial || context_has_reached(event->context, event->context_serial),
            CUDA_ERROR_NOT_READY);
    return mark_reached(latest_record(event)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

API(cuEventQuery, 2000, (CUevent event), query(event))

CUresult cuEventSynchronize(CUevent event) {
    ENTER(cuEventSynchronize, 2000);
    call_costs(SYNC_COST);
    CUresult state = query(event);
    return state == CUDA_ERROR_NOT_READY ? engine_wait(event->context, latest_record(event))
                                         : state;
}

static CUresult elapsed(float *milliseconds, CUevent start, CUevent end) {
    REQUIRE_VALUE(milliseconds);
    TRY(find(start));
    TRY(find(end));
    REQUIRE_HANDLE(start->record_id && end->record_id && start->context == end->context);
    REQUIRE_HANDLE(!((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING));
    TRY(query(start));
    TRY(query(end));
    *milliseconds = (float)((double)(int64_t)(end->time - start->time) / MILLISECOND);
    return CUDA_SUCCESS;
}

API(cuEventElapsedTime, 2000, (float *time, CUevent start, CUevent end), elapsed(time, start, end))
API(cuEventElapsedTime_v2, 12080, (float *time, CUevent start, CUevent end),
    elapsed(time, start, end))
