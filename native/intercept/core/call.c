#include "core/call.h"

#include "core/failure.h"
#include "core/gate.h"
#include "core/lock.h"
#include "core/trace.h"
#include "driver/contexts.h"
#include "driver/driver.h"
#include "driver/gpu_time.h"
#include "driver/streams.h"
#include "pool/exhaustion.h"

static bool is_ordered_after_queue(struct order order) {
    if (order.scope == AFTER_EVERYTHING)
        return true;
    if (order.scope == AFTER_NOTHING)
        return false;
    lock();
    struct lane lane = queue_lane();
    unlock();
    if (order.scope == AFTER_CONTEXT)
        return lane.context == (order.handle ? order.handle : current_context());
    return stream_is_ordered_after(order.handle, lane);
}

__attribute__((noinline)) bool drain_for(struct order order) {
    uint64_t tail = queue_tail();
    if (likely(!queue_is_pending(tail)))
        return true;
    queue_wait(order.position);
    if (order.scope == WITHOUT_DRAIN)
        return true;
    /* Without APEX this thread would still be inside the call that it queued. */
    queue_wait(self.last_queued);
    if (!queue_is_pending(tail))
        return true;
    if (is_ordered_after_queue(order)) {
        queue_wait(tail);
        return true;
    }
    return queue_wait_unless_stuck(tail, STUCK_MICROSECONDS);
}

static COLD void name_entry(struct entry *entry) {
    lock();
    trace_entry_name(entry);
    unlock();
}

uint32_t call_enter(struct entry *entry, uint64_t now) {
    if (unlikely(!PEEK(entry->subject)))
        name_entry(entry);
    uint32_t outer_call = PEEK(self.slot->call);
    POKE(self.slot->since, now);
    POKE(self.slot->call, PEEK(entry->subject));
    return outer_call;
}

void call_leave(uint32_t outer_call) { POKE(self.slot->call, outer_call); }

COLD int call_failed(struct entry *entry, const word *args, int error) {
    if (error == CUDA_ERROR_OUT_OF_MEMORY)
        error = exhaustion_retry(entry, args);
    contexts_note_error(error);
    return error;
}

int call_queued(struct entry *entry, const word *args) {
    int result = call_sampled(entry, args);
    if (unlikely(result == CUDA_ERROR_OUT_OF_MEMORY) && !entry->is_library)
        return exhaustion_retry_queued(entry, args);
    return result;
}

struct call call_untimed(struct entry *entry, const word *args, struct order order) {
    struct call call = {.entry = entry, .start = ticks_now()};
    call.drained = call.start;
    uint32_t outer_call = call_enter(entry, call.start);
    if (queue_is_pending(queue_tail())) {
        call.passed_queue = !drain_for(order);
        call.drained = ticks_now();
    }
    call.result = unlikely(PEEK(failure_error)) ? failure_for(entry, args) : CUDA_SUCCESS;
    if (likely(call.result == CUDA_SUCCESS)) {
        call.result = call_sampled(entry, args);
        if (unlikely(call.result != CUDA_SUCCESS) && !entry->is_library)
            call.result = call_failed(entry, args, call.result);
    }
    call_leave(outer_call);
    return call;
}

struct call call_inline(struct entry *entry, const word *args, struct order order) {
    struct call call = call_untimed(entry, args, order);
    call.end = ticks_now();
    return call;
}

int call_barrier(struct entry *entry, const word *args, struct order order) {
    struct call call = call_inline(entry, args, order);
    lock();
    judge_barrier(&call);
    unlock();
    return call.result;
}

void call_record(const struct call *call, enum apex_record_kind kind, word object, word amount) {
    trace_record((struct apex_record){.time = call->start,
                                      .duration = excess(call->end, call->start),
                                      .object = object,
                                      .amount = amount,
                                      .subject = trace_entry_name(call->entry),
                                      .kind = kind,
                                      .flags = (call->result ? APEX_FLAG_FAILED : 0) |
                                               (call->is_pooled ? APEX_FLAG_POOLED : 0)});
}

int on_read(struct entry *entry, word *args) {
    int error = failure_for(entry, args);
    return error ? error : call_real(entry, args);
}

int on_direct(struct entry *entry, word *args) { return call_real(entry, args); }

int on_unordered(struct entry *entry, word *args) {
    return call_barrier(entry, args, ORDER(AFTER_NOTHING));
}

int on_barrier(struct entry *entry, word *args) {
    return call_barrier(entry, args, ORDER(AFTER_EVERYTHING));
}

int on_context_work(struct entry *entry, word *args) {
    return call_barrier(entry, args, ORDER(AFTER_CONTEXT));
}

int on_stream_work(struct entry *entry, word *args) {
    return call_barrier(entry, args, ORDER(AFTER_STREAM, stream_of(entry, args)));
}
