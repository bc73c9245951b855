#include "calls/captures.h"

#include "base/lock.h"
#include "base/map.h"
#include "calls/call.h"
#include "calls/handlers.h"
#include "queue/gate.h"
#include "state/contexts.h"
#include "state/driver.h"

static struct map origins; /* from the stream that began a capture to its context */

static word key_of(CUstream stream) {
    return stream == CU_STREAM_PER_THREAD ? (word)&self : (word)stream;
}

static void count_end(void) {
    captures_count(-1);
    gate_open(APEX_CAPTURING);
}

int on_capture_begin(struct entry *entry, word *args) {
    CUstream stream = stream_of(entry, args);
    CUcontext context = current_context();
    lock();
    captures_count(1);
    gate_close(APEX_CAPTURING);
    unlock();
    contexts_await_uses();
    int result = call_barrier(entry, args, ORDER(AFTER_STREAM, stream));
    lock();
    /* If it cannot be remembered, it counts as never ending. */
    if (result == CUDA_SUCCESS)
        map_put(&origins, key_of(stream), (word)context | 1);
    else
        count_end();
    unlock();
    return result;
}

void captures_stream_gone(CUstream stream) {
    if (map_remove(&origins, key_of(stream)))
        count_end();
}

int on_capture_end(struct entry *entry, word *args) {
    int result = on_stream_work(entry, args);
    /* Other errors, such as the wrong thread or stream, leave the capture going. */
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ||
        result == CUDA_ERROR_STREAM_CAPTURE_UNJOINED) {
        lock();
        captures_stream_gone(stream_of(entry, args));
        unlock();
    }
    return result;
}

static bool end_if_in(word value, void *context) {
    bool is_in = value == ((word)context | 1);
    if (is_in)
        count_end();
    return is_in;
}

void captures_context_gone(CUcontext context) { map_remove_if(&origins, end_if_in, context); }
