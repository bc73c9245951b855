#include "features/graphs/own_work.h"

#include "base/lock.h"
#include "base/time.h"
#include "calls/captures.h"
#include "calls/handlers.h"
#include "features/graphs/graphs.h"
#include "state/driver.h"
#include "state/streams.h"

/* A thread that waits for the capture may have a lock that the capture needs. */
enum { PATIENCE_MICROSECONDS = 2000000 };

/* Written with the lock. */
static struct {
    CUcontext context;
    CUstream stream;
} streams[APEX_MAX_DEVICES];
static size_t stream_count;

/* There is one at a time. Its lock is held around every call that adds to it or ends it. */
static struct {
    struct spinlock lock;
    CUstream stream; /* NULL between captures */
    uint64_t number;
    bool is_broken; /* another thread has ended it, and the agent does not know yet */
} capture;
static unsigned excluding_calls;

static __thread unsigned own_depth;
static __thread uint64_t joined_capture;

void apex_graphs_own_work(int on) {
    bool was_own = own_depth;
    own_depth = on ? own_depth + 1 : (unsigned)excess(own_depth, 1);
    if (was_own != (own_depth != 0))
        graphs_keep_inline(on);
}

static CUstream stream_in(CUcontext context) {
    CUstream stream = NULL;
    lock();
    for (size_t i = 0; i < stream_count; i++)
        if (streams[i].context == context)
            stream = streams[i].stream;
    unlock();
    return stream;
}

void *apex_graphs_stream(void) {
    CUcontext context = graphs_is_on() ? current_context() : NULL;
    CUstream stream = context ? stream_in(context) : NULL;
    if (stream || !context || PEEK(stream_count) == COUNT_OF(streams) ||
        driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS)
        return stream;
    lock();
    size_t index = smaller(stream_count, COUNT_OF(streams) - 1);
    streams[index].context = context;
    POKE(streams[index].stream, stream);
    POKE(stream_count, index + 1);
    unlock();
    return stream;
}

void own_stream_forget(CUcontext context) {
    for (size_t i = 0; i < stream_count; i++) {
        if (streams[i].context == context) {
            streams[i].context = NULL;
            POKE(streams[i].stream, NULL);
        }
    }
}

bool is_own_stream(CUstream stream) {
    for (size_t i = 0; stream && i < PEEK(stream_count); i++)
        if (PEEK(streams[i].stream) == stream)
            return true;
    return false;
}

/* Autograd's thread joins by its first operation. */
static bool has_joined(void) {
    return PEEK(capture.stream) && joined_capture == PEEK(capture.number);
}

/* A library may fork streams of its own from the captured one. */
bool is_own_capture(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return stream && (stream == PEEK(capture.stream) ||
                      (has_joined() && !driver.cuStreamIsCapturing(stream, &status) && status));
}

bool is_own_work(CUstream stream) { return own_depth || is_own_stream(stream) || has_joined(); }

int own_call(handler *run, struct entry *entry, word *args) {
    if (!PEEK(capture.stream) || spin_is_mine(&capture.lock))
        return run(entry, args);
    spin_lock(&capture.lock);
    joined_capture = capture.number;
    /* The stream would now run what was only to be captured. */
    int result = capture.is_broken ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : run(entry, args);
    spin_unlock(&capture.lock);
    return result;
}

static uint64_t end_of_patience(void) {
    return ticks_now() + ticks_in_microseconds(PATIENCE_MICROSECONDS);
}

int own_capture_begin(struct entry *entry, word *args) {
    spin_lock(&capture.lock);
    int result = CUDA_ERROR_ILLEGAL_STATE;
    if (!capture.stream) {
        POKE(capture.number, capture.number + 1);
        joined_capture = capture.number;
        /* Either this sees an excluding call, or that sees the stream. */
        __atomic_store_n(&capture.stream, stream_of(entry, args), __ATOMIC_SEQ_CST);
        uint64_t deadline = end_of_patience();
        /* One that takes longer is waiting for the GPU, past the driver's check for captures. */
        for (unsigned rounds = 0;
             __atomic_load_n(&excluding_calls, __ATOMIC_SEQ_CST) && ticks_now() < deadline;)
            back_off(&rounds);
        result = on_capture_begin(entry, args);
        if (result != CUDA_SUCCESS)
            POKE(capture.stream, NULL);
    }
    spin_unlock(&capture.lock);
    return result;
}

int own_capture_end(struct entry *entry, word *args) {
    CUgraph *graph = as_pointer(args[1]);
    spin_lock(&capture.lock);
    int result =
        capture.is_broken ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : on_capture_end(entry, args);
    if (capture.is_broken && graph)
        *graph = NULL;
    /* Release: a call that waited comes after the end. */
    __atomic_store_n(&capture.stream, NULL, __ATOMIC_RELEASE);
    POKE(capture.is_broken, false);
    spin_unlock(&capture.lock);
    return result;
}

/* In relaxed mode any thread may end a capture. */
static COLD void break_capture(void) {
    spin_lock(&capture.lock);
    if (capture.stream && !capture.is_broken) {
        CUgraph graph = NULL;
        if (driver.cuStreamEndCapture(capture.stream, &graph) == CUDA_SUCCESS && graph)
            driver.cuGraphDestroy(graph);
        lock();
        captures_stream_gone(capture.stream);
        unlock();
        __atomic_store_n(&capture.is_broken, true, __ATOMIC_RELEASE);
    }
    spin_unlock(&capture.lock);
}

static bool must_wait(void) {
    return __atomic_load_n(&capture.stream, __ATOMIC_SEQ_CST) && !has_joined() &&
           !__atomic_load_n(&capture.is_broken, __ATOMIC_ACQUIRE);
}

void capture_exclude(void) {
    for (;;) {
        __atomic_fetch_add(&excluding_calls, 1, __ATOMIC_SEQ_CST);
        if (likely(!must_wait()))
            return;
        capture_allow();
        uint64_t deadline = end_of_patience(), number = PEEK(capture.number);
        for (unsigned rounds = 0; must_wait() && PEEK(capture.number) == number; back_off(&rounds))
            if (ticks_now() > deadline)
                break_capture();
    }
}

void capture_allow(void) { __atomic_fetch_sub(&excluding_calls, 1, __ATOMIC_RELEASE); }
