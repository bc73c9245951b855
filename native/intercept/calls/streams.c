#include "base/lock.h"
#include "calls/call.h"
#include "calls/captures.h"
#include "calls/handlers.h"
#include "queue/queue.h"

int on_stream_destroy(struct entry *entry, word *args) {
    /* Forgotten before the call, as another thread may be given the same handle during it. */
    CUstream stream = as_pointer(args[0]);
    drain_for(ORDER(AFTER_STREAM, stream));
    lock();
    stream_forget(stream);
    captures_stream_gone(stream);
    unlock();
    return call_barrier(entry, args, ORDER(AFTER_NOTHING));
}

int on_stream_query(struct entry *entry, word *args) {
    CUstream stream = stream_of(entry, args);
    lock();
    struct target target = queue_target();
    bool is_pending = queue_has_stream_work();
    unlock();
    /* A stream is not busy with the legacy stream's work merely because it would wait for it. */
    if (is_pending && (stream == target.stream || !stream) &&
        stream_is_ordered_after(stream, target))
        return CUDA_ERROR_NOT_READY;
    return call_inline(entry, args, ORDER(WITHOUT_DRAIN)).result;
}
