#include "driver/streams.h"

#include "batch/batch.h"
#include "core/gate.h"
#include "core/lock.h"
#include "core/map.h"
#include "core/process.h"
#include "core/segment.h"
#include "core/submitter.h"
#include "driver/captures.h"
#include "driver/contexts.h"
#include "driver/driver.h"
#include "driver/logs.h"

/* From a stream, or a context for its legacy stream, to its context. Contexts are aligned, so the
 * low bit is free to say that the stream does not synchronise with the legacy one. */
static struct map lanes;
enum { NON_BLOCKING = 1 };

CUstream stream_named(const struct entry *entry, CUstream handle) {
    if (!handle)
        return entry->per_thread ? CU_STREAM_PER_THREAD : NULL;
    return handle == CU_STREAM_LEGACY ? NULL : handle;
}

CUstream stream_of(const struct entry *entry, const word *args) {
    int position = entry->function->stream;
    return stream_named(entry, position == NO_STREAM ? NULL : as_pointer(args[position]));
}

static word key_of(struct lane lane) {
    return lane.stream ? (word)lane.stream : ~(word)lane.context;
}
static CUcontext context_in(word value) { return as_pointer(value & ~(word)NON_BLOCKING); }

CUcontext stream_context(CUstream stream) { return context_in(map_get(&lanes, (word)stream)); }

enum apex_reason lane_reason(struct lane lane) {
    enum apex_reason reason = gate_reason();
    if (unlikely(reason))
        return reason;
    if (likely(lane.context && context_in(map_get(&lanes, key_of(lane))) == lane.context))
        return APEX_ACTIVE;
    return lane.stream == CU_STREAM_PER_THREAD ? APEX_PER_THREAD_STREAM : APEX_FIRST_USE;
}

static bool is_in(word value, void *context) { return !context || context_in(value) == context; }

void streams_forget(CUcontext context) { map_remove_if(&lanes, is_in, context); }

/* Asks the driver. Returns a value for `lanes`, or 0. */
static word describe(CUstream stream) {
    if (!stream || stream == CU_STREAM_PER_THREAD)
        return (word)current_context();
    CUcontext context = NULL;
    unsigned flags = 0;
    logs_mute();
    bool is_known =
        !driver.cuStreamGetCtx(stream, &context) && !driver.cuStreamGetFlags(stream, &flags);
    logs_unmute();
    if (!is_known)
        return 0;
    return (word)context | (flags & CU_STREAM_NON_BLOCKING ? NON_BLOCKING : 0);
}

void lane_learn(struct lane lane) {
    uint64_t generation = contexts_generation();
    lock();
    bool is_new = lane_reason(lane) == APEX_FIRST_USE;
    unlock();
    if (!is_new || !lane.context)
        return;
    word value = describe(lane.stream);
    /* A function that APEX does not know may have begun a capture. */
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (context_in(value) != lane.context || driver.cuStreamIsCapturing(lane.stream, &status) ||
        status != CU_STREAM_CAPTURE_STATUS_NONE || !submitter_is_running())
        return;
    process_drain_first_at_exit();
    lock();
    if (generation == contexts_generation())
        map_put(&lanes, key_of(lane), value);
    unlock();
}

bool stream_is_ordered_after(CUstream stream, struct lane lane) {
    lock();
    word queued = map_get(&lanes, key_of(lane)), own = map_get(&lanes, (word)stream);
    unlock();
    if (!own)
        own = describe(stream);
    /* A stream that the driver cannot describe takes no work either. */
    if (context_in(own) != lane.context)
        return false;
    return !queued || stream == lane.stream || (!stream && !(queued & NON_BLOCKING)) ||
           (!lane.stream && !(own & NON_BLOCKING));
}

int on_stream_destroy(struct entry *entry, word *args) {
    /* Forgotten before the call, as another thread may be given the same handle during it. */
    CUstream stream = as_pointer(args[0]);
    drain_for(ORDER(AFTER_STREAM, stream));
    lock();
    map_remove(&lanes, (word)stream);
    captures_stream_gone(stream);
    batch_note_stream_destroyed();
    unlock();
    return call_barrier(entry, args, ORDER(AFTER_NOTHING));
}

int on_stream_query(struct entry *entry, word *args) {
    CUstream stream = stream_of(entry, args);
    lock();
    struct lane lane = queue_lane();
    bool is_pending = queue_has_stream_work();
    unlock();
    /* A stream is not busy with the legacy stream's work merely because it would wait for it. */
    if (is_pending && (stream == lane.stream || !stream) && stream_is_ordered_after(stream, lane))
        return CUDA_ERROR_NOT_READY;
    return call_inline(entry, args, ORDER(WITHOUT_DRAIN)).result;
}
