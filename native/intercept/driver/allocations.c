/* Device memory coming and going. */
#include "core/call.h"
#include "core/lock.h"
#include "core/segment.h"
#include "driver/contexts.h"
#include "driver/driver.h"
#include "driver/ranges.h"
#include "driver/streams.h"

static bool is_stream_ordered(const struct entry *entry) {
    return entry->function->stream != NO_STREAM;
}

static int record_allocation(const struct call *call, const word *args, size_t bytes) {
    bool has_succeeded = call->result == CUDA_SUCCESS;
    lock();
    segment->counters.allocations += has_succeeded;
    segment->counters.allocated_bytes += has_succeeded ? bytes : 0;
    segment->counters.allocation_ticks += excess(call->end, call->start);
    call_record(call, APEX_RECORD_ALLOC, has_succeeded ? *(word *)as_pointer(args[0]) : 0, bytes);
    judge_barrier(call);
    unlock();
    return call->result;
}

int on_alloc(struct entry *entry, word *args) {
    struct order order = is_stream_ordered(entry) ? ORDER(AFTER_STREAM, stream_of(entry, args))
                                                  : ORDER(AFTER_NOTHING);
    struct call call = call_inline(entry, args, order);
    return record_allocation(&call, args, args[1]);
}

int on_alloc_pitch(struct entry *entry, word *args) {
    enum { ARG_PITCH = 1, ARG_WIDTH, ARG_HEIGHT };
    struct call call = call_inline(entry, args, ORDER(AFTER_NOTHING));
    size_t row = call.result ? args[ARG_WIDTH] : *(size_t *)as_pointer(args[ARG_PITCH]);
    return record_allocation(&call, args, row * args[ARG_HEIGHT]);
}

static int record_free(const struct call *call, word address) {
    segment->counters.frees += call->result == CUDA_SUCCESS;
    segment->counters.allocation_ticks += excess(call->end, call->start);
    call_record(call, APEX_RECORD_FREE, address, 0);
    return state_change_end(call);
}

/* A free waits for the work of the context that owns the memory. */
static struct order order_of_free(CUdeviceptr address) {
    CUcontext owner = NULL;
    if (queue_is_pending(queue_tail()) && !queue_is_pending(self.last_queued) &&
        driver.cuPointerGetAttribute)
        driver.cuPointerGetAttribute((void *)&owner, CU_POINTER_ATTRIBUTE_CONTEXT, address);
    return owner && owner == current_context() ? ORDER(AFTER_CONTEXT, owner)
                                               : ORDER(AFTER_EVERYTHING);
}

int on_free(struct entry *entry, word *args) {
    struct order order = is_stream_ordered(entry) ? ORDER(AFTER_STREAM, stream_of(entry, args))
                                                  : order_of_free(args[0]);
    struct call call = state_change_begin(entry, args, order);
    range_forget(args[0]);
    return record_free(&call, args[0]);
}

int on_release(struct entry *entry, word *args) {
    struct call call = state_change_begin(entry, args, ORDER(AFTER_CONTEXT));
    return record_free(&call, args[0]);
}

int on_unmap(struct entry *entry, word *args) {
    struct call call = state_change_begin(entry, args, ORDER(AFTER_CONTEXT));
    ranges_forget();
    return state_change_end(&call);
}
