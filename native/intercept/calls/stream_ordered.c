/* cuMemAllocAsync and cuMemFreeAsync. They are so quick that reading the clock twice would slow
 * them, so in a burst only a few are timed, and the rest are taken to last as long. */
#include "base/lock.h"
#include "base/time.h"
#include "calls/allocations.h"
#include "calls/call.h"
#include "calls/handlers.h"
#include "queue/failure.h"
#include "record/segment.h"
#include "state/ranges.h"

/* Odd, so that allocations and frees are both timed. */
enum { TIMED_ONE_IN = 31, BURST_GAP_MICROSECONDS = 2 };
enum direction { ALLOCATING, FREEING };

static __thread struct {
    uint64_t last_start, longest_gap, durations[FREEING + 1];
    unsigned untimed_left;
} burst;

static bool advance_burst(enum direction direction, uint64_t now) {
    if (!burst.untimed_left || now - burst.last_start > burst.longest_gap ||
        burst.durations[direction] - 1 > burst.longest_gap || queue_is_pending(queue_tail()) ||
        PEEK(failure_error))
        return false;
    burst.untimed_left--;
    burst.last_start = now;
    return true;
}

static struct call call_timed(struct entry *entry, const word *args, enum direction direction) {
    struct call call = call_inline(entry, args, ORDER(AFTER_STREAM, stream_of(entry, args)));
    burst.longest_gap = ticks_in_microseconds(BURST_GAP_MICROSECONDS);
    burst.untimed_left = call.start - burst.last_start > burst.longest_gap ? 0 : TIMED_ONE_IN - 1;
    burst.last_start = call.start;
    burst.durations[direction] = call.result ? 0 : excess(call.end, call.start);
    return call;
}

static struct call estimate(struct entry *entry, enum direction direction, uint64_t now) {
    return (struct call){entry, .start = now, .drained = now,
                         .end = now + burst.durations[direction]};
}

static int call_in_burst(struct entry *entry, const word *args, uint64_t now) {
    uint32_t outer_call = call_enter(entry, now);
    int result = ((int (*)(word, word, word, word))entry->real)(args[0], args[1], args[2], args[3]);
    call_leave(outer_call);
    return result;
}

/* Needs the lock. Below the peak, an allocation takes no more of the device. */
static bool record_if_familiar(const struct call *call, const word *args) {
    if (call->result != CUDA_SUCCESS || !args[1] || !blocks_stay_under_peak(args[1]))
        return false;
    size_remember(BY_ADDRESS, *(word *)as_pointer(args[0]), args[1]);
    record_allocation(call, args, args[1]);
    return true;
}

static __attribute__((noinline)) FLATTEN int allocate_timed(struct entry *entry, const word *args) {
    struct call call = call_timed(entry, args, ALLOCATING);
    lock();
    bool is_familiar = record_if_familiar(&call, args);
    if (is_familiar)
        payoff_note_barrier(&call);
    unlock();
    return is_familiar ? CUDA_SUCCESS : finish_unpooled_allocation(&call, args);
}

static COLD int finish_unfamiliar(struct entry *entry, const word *args, uint64_t start,
                                  int result) {
    struct call call = {entry, result ? call_failed(entry, args, result) : CUDA_SUCCESS,
                        .start = start, .drained = start};
    call.end = ticks_now();
    return finish_unpooled_allocation(&call, args);
}

FLATTEN int on_ordered_alloc(struct entry *entry, word *args) {
    uint64_t now = burst.untimed_left ? ticks_now() : 0;
    if (!advance_burst(ALLOCATING, now))
        return allocate_timed(entry, args);
    int result = call_in_burst(entry, args, now);
    struct call call = estimate(entry, ALLOCATING, now);
    lock();
    bool is_familiar = result == CUDA_SUCCESS && record_if_familiar(&call, args);
    unlock();
    return likely(is_familiar) ? CUDA_SUCCESS : finish_unfamiliar(entry, args, now, result);
}

/* Called with the lock, which it releases. Nothing more is queued for the memory, so unlike other
 * frees this one leaves the gate open. */
static __attribute__((noinline)) FLATTEN int free_timed(struct entry *entry, const word *args,
                                                        size_t bytes) {
    unlock();
    struct call call = call_timed(entry, args, FREEING);
    lock();
    if (unlikely(call.result != CUDA_SUCCESS))
        size_remember(BY_ADDRESS, args[0], bytes);
    record_free(&call, args[0], bytes);
    payoff_note_barrier(&call);
    unlock();
    return call.result;
}

static COLD int take_back_free(struct entry *entry, const word *args, size_t bytes, int error) {
    error = call_failed(entry, args, error);
    uint64_t now = ticks_now();
    lock();
    size_remember(BY_ADDRESS, args[0], bytes);
    segment->counters.frees--;
    record_free(&(struct call){entry, error, .start = now}, args[0], bytes);
    unlock();
    return error;
}

FLATTEN int on_free(struct entry *entry, word *args) {
    uint64_t now = burst.untimed_left ? ticks_now() : 0;
    lock();
    /* Forgotten before the call, as another thread may be given the address during it. */
    size_t bytes = size_forget(BY_ADDRESS, args[0]);
    if (unlikely(!bytes))
        return free_in_driver(&(struct call){entry, .start = ticks_now()}, args);
    range_forget(args[0]);
    if (!advance_burst(FREEING, now))
        return free_timed(entry, args, bytes);
    /* Recorded ahead, which saves taking the lock again. */
    struct call call = estimate(entry, FREEING, now);
    record_free(&call, args[0], bytes);
    unlock();
    int result = call_in_burst(entry, args, now);
    return likely(result == CUDA_SUCCESS) ? result : take_back_free(entry, args, bytes, result);
}
