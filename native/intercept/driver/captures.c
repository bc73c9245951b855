#include "driver/captures.h"

#include "core/call.h"
#include "core/gate.h"
#include "core/lock.h"
#include "core/map.h"
#include "driver/driver.h"
#include "driver/streams.h"
#include "pool/arenas.h"

static struct map origins; /* from the stream that began a capture to its context */
static unsigned active;
static uint64_t generation;

bool is_capturing(void) { return active; }
uint64_t captures_generation(void) { return generation; }

static word key_of(CUstream stream) {
    return stream == CU_STREAM_PER_THREAD ? (word)&self : (word)stream;
}

static void count_end(void) {
    active--;
    generation++;
    gate_open(APEX_CAPTURING);
}

int on_capture_begin(struct entry *entry, word *args) {
    CUstream stream = stream_of(entry, args);
    CUcontext context = current_context();
    lock();
    active++;
    generation++;
    gate_close(APEX_CAPTURING);
    unlock();
    arenas_await_users();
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
