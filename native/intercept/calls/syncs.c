/* Calls that wait for the GPU. */
#include "base/lock.h"
#include "calls/call.h"
#include "calls/events.h"
#include "calls/handlers.h"
#include "record/segment.h"

static FLATTEN int synchronize(struct entry *entry, const word *args, struct order order) {
    struct call call = call_inline(entry, args, order);
    lock();
    segment->counters.syncs++;
    segment->counters.sync_ticks += excess(call.end, call.start);
    call_record(&call, APEX_RECORD_SYNC, (word)order.handle, 0);
    payoff_note_wait(&call);
    unlock();
    return call.result;
}

int on_stream_sync(struct entry *entry, word *args) {
    return synchronize(entry, args, ORDER(AFTER_STREAM, stream_of(entry, args)));
}

int on_context_sync(struct entry *entry, word *args) {
    CUcontext context = entry->function->arity ? as_pointer(args[0]) : NULL;
    return synchronize(entry, args, ORDER(AFTER_CONTEXT, context));
}

int on_event_sync(struct entry *entry, word *args) {
    CUevent event = as_pointer(args[0]);
    return synchronize(entry, args, ORDER(WITHOUT_DRAIN, event, event_last_record(event)));
}
