/* Memsets and copies. Asynchronous ones inside known device memory are queued. */
#include "base/lock.h"
#include "calls/addresses.h"
#include "calls/call.h"
#include "calls/handlers.h"
#include "queue/gate.h"
#include "queue/queue.h"
#include "record/segment.h"
#include "record/trace.h"
#include "state/contexts.h"
#include "state/driver.h"
#include "state/ranges.h"

enum { ARG_DESTINATION, ARG_SOURCE, ARG_COUNT };

/* The table's signature is one digit here, or empty. */
static unsigned digit_of(const struct entry *entry) {
    char digit = entry->function->signature[0];
    return digit ? (unsigned)(digit - '0') : 0;
}

static void record_inline(const struct call *call, enum apex_record_kind kind, CUstream stream,
                          size_t bytes) {
    if (kind == APEX_RECORD_COPY && call->result == CUDA_SUCCESS) {
        segment->counters.copies++;
        segment->counters.copy_ticks += excess(call->end, call->start);
    }
    call_record(call, kind, (word)stream, bytes);
}

/* On the legacy stream, a copy between devices comes after all earlier work on both, and before
 * all later work. */
static bool joins_contexts(const struct entry *entry, const word *args, CUstream stream) {
    return unlikely(contexts_are_several()) && !stream && is_peer_copy(entry, args, NULL);
}

static struct order order_of_copy(const struct entry *entry, const word *args, CUstream stream) {
    if (likely(!joins_contexts(entry, args, stream)))
        return ORDER(AFTER_STREAM, stream);
    lock();
    CUcontext queued = queue_target().context;
    unlock();
    return ORDER(AFTER_CONTEXT, is_peer_copy(entry, args, queued) ? queued : NULL);
}

static int transfer_inline(struct entry *entry, const word *args, enum apex_record_kind kind,
                           size_t bytes) {
    CUstream stream = stream_of(entry, args);
    struct call call = call_inline(entry, args, order_of_copy(entry, args, stream));
    lock();
    record_inline(&call, kind, stream, bytes);
    payoff_note_wait(&call);
    unlock();
    return call.result;
}

static int transfer(struct entry *entry, const word *args, enum apex_record_kind kind,
                    size_t bytes) {
    struct target target = {current_context(), stream_of(entry, args)};
    bool is_copy = kind == APEX_RECORD_COPY;
    struct access destination = {target.context, args[ARG_DESTINATION], bytes, true};
    struct access source = {target.context, args[ARG_SOURCE], bytes, false};
    lock();
    if (!gate_reason_for(target) && range_allows(destination) &&
        (!is_copy || range_allows(source)) && queue_call(entry, args, &target)) {
        uint64_t now = ticks_now();
        segment->counters.copies += is_copy;
        trace_record((struct apex_record){.time = now,
                                          .object = (word)target.stream,
                                          .amount = bytes,
                                          .subject = entry_subject(entry),
                                          .kind = kind,
                                          .flags = APEX_FLAG_DEFERRED});
        payoff_note_queued(now);
        unlock();
        return CUDA_SUCCESS;
    }
    unlock();

    struct call call = call_inline(entry, args, ORDER(AFTER_STREAM, target.stream));
    if (call.result == CUDA_SUCCESS && !gate_reason()) {
        stream_learn(target);
        range_learn(destination);
        if (is_copy)
            range_learn(source);
    }
    lock();
    record_inline(&call, kind, target.stream, bytes);
    payoff_note_inline(&call, target.stream);
    unlock();
    return call.result;
}

int on_other_memset(struct entry *entry, word *args) {
    return transfer_inline(entry, args, APEX_RECORD_MEMSET, digit_of(entry) * args[ARG_COUNT]);
}

int on_memset(struct entry *entry, word *args) {
    size_t element = digit_of(entry), bytes = 0;
    if (args[ARG_DESTINATION] & (element - 1) ||
        __builtin_mul_overflow(args[ARG_COUNT], element, &bytes))
        return on_other_memset(entry, args);
    return transfer(entry, args, APEX_RECORD_MEMSET, bytes);
}

int on_device_copy(struct entry *entry, word *args) {
    if (joins_contexts(entry, args, stream_of(entry, args)))
        return transfer_inline(entry, args, APEX_RECORD_COPY, args[ARG_COUNT]);
    return transfer(entry, args, APEX_RECORD_COPY, args[ARG_COUNT]);
}

int on_copy(struct entry *entry, word *args) {
    unsigned position = digit_of(entry);
    return transfer_inline(entry, args, APEX_RECORD_COPY, position ? args[position] : 0);
}

int on_peer_copy(struct entry *entry, word *args) {
    enum { ARG_DESTINATION_CONTEXT = 1, ARG_SOURCE_CONTEXT = 3 };
    drain_for(ORDER(AFTER_CONTEXT, as_pointer(args[ARG_DESTINATION_CONTEXT])));
    drain_for(ORDER(AFTER_CONTEXT, as_pointer(args[ARG_SOURCE_CONTEXT])));
    return on_context_work(entry, args);
}
