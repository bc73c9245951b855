#include "calls/call.h"

#include "base/lock.h"
#include "calls/contexts.h"
#include "queue/exhaustion.h"
#include "queue/exit.h"
#include "queue/failure.h"
#include "queue/gate.h"
#include "queue/gpu_time.h"
#include "queue/submitter.h"
#include "record/trace.h"

static COLD void name_entry(struct entry *entry) {
    lock();
    entry_subject(entry);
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

struct call call_inline(struct entry *entry, const word *args, struct order order) {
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
    call.end = ticks_now();
    return call;
}

int call_barrier(struct entry *entry, const word *args, struct order order) {
    struct call call = call_inline(entry, args, order);
    lock();
    payoff_note_barrier(&call);
    unlock();
    return call.result;
}

void call_record(const struct call *call, enum apex_record_kind kind, word object, word amount) {
    trace_record((struct apex_record){.time = call->start,
                                      .duration = excess(call->end, call->start),
                                      .object = object,
                                      .amount = amount,
                                      .subject = entry_subject(call->entry),
                                      .kind = kind,
                                      .flags = (call->result ? APEX_FLAG_FAILED : 0) |
                                               (call->is_pooled ? APEX_FLAG_POOLED : 0)});
}

void stream_learn(struct target target) {
    lock();
    bool is_new = target.context && gate_reason_for(target) == APEX_FIRST_USE;
    unlock();
    if (is_new && submitter_start()) {
        exit_drain_first();
        stream_remember(target);
    }
}
