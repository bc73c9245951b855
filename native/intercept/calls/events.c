#include "calls/events.h"

#include <stdlib.h>

#include "base/lock.h"
#include "calls/call.h"
#include "calls/handlers.h"
#include "queue/gate.h"
#include "queue/queue.h"
#include "record/status.h"
#include "state/contexts.h"
#include "state/driver.h"
#include "state/events.h"

static uint64_t last_use CALLERS_WRITE;
static bool are_in_graphs;

static uint64_t last_use_of(CUevent handle) {
    const struct event *event = event_find((word)handle);
    return event ? event->last_use : 0;
}

static uint64_t last_use_by_attribute(const CUlaunchAttribute *attribute) {
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT)
        return last_use_of(attribute->value.programmaticEvent.event);
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT)
        return last_use_of(attribute->value.launchCompletionEvent.event);
    /* A newer driver's attribute may name any. */
    return attribute->id > CU_LAUNCH_ATTRIBUTE_SHARED_MEMORY_MODE ? last_use : 0;
}

uint64_t events_last_use_by_launch(const CUlaunchConfig *config) {
    uint64_t position = 0;
    for (unsigned i = 0; config->attrs && i < config->numAttrs; i++)
        position = larger(position, last_use_by_attribute(&config->attrs[i]));
    return position;
}

uint64_t events_last_use_by_graphs(void) { return PEEK(are_in_graphs) ? last_use : 0; }

void events_note_graph_node(void) { POKE(are_in_graphs, true); }

int on_graph_event_node(struct entry *entry, word *args) {
    events_note_graph_node();
    return on_unordered(entry, args);
}

static struct event event_state(word handle) {
    lock();
    const struct event *known = event_find(handle);
    struct event event = known ? *known : (struct event){0};
    unlock();
    return event;
}

uint64_t event_last_record(CUevent event) { return event_state((word)event).last_record; }

int on_event_create(struct entry *entry, word *args) {
    /* A new event concerns no queued work, and frameworks make one for every hand-over. */
    int result = call_inline(entry, args, ORDER(WITHOUT_DRAIN)).result;
    unsigned flags = (unsigned)args[1];
    if (result != CUDA_SUCCESS || flags & CU_EVENT_INTERPROCESS || has_stepped_aside(APEX_SUBMIT))
        return result;
    CUcontext context = current_context();
    lock();
    struct event *event = event_add(*(word *)as_pointer(args[0]));
    if (event)
        *event = (struct event){.context = context,
                                .uncaptured_in = captures_generation(),
                                .has_timing = !(flags & CU_EVENT_DISABLE_TIMING)};
    unlock();
    return result;
}

static int use_on_stream(struct entry *entry, const word *args, word handle, bool is_record) {
    struct target target = {current_context(), stream_of(entry, args)};
    bool has_flags = entry->function->arity > 2 && (unsigned)args[2];
    /* The only flag there is makes a capture keep the call as a node. */
    if (unlikely(has_flags))
        events_note_graph_node();
    lock();
    struct event *event = event_find(handle);
    uint64_t generation = captures_generation(), depends_on = event ? event->last_use : 0;
    bool is_valid =
        event && !has_flags &&
        (is_record ? event->context == target.context : event->uncaptured_in == generation);
    uint64_t position = is_valid && !gate_reason_for(target) ? queue_call(entry, args, &target) : 0;
    if (position) {
        last_use = event->last_use = position;
        if (is_record) {
            event->last_record = position;
            event->was_recorded = true;
            event->uncaptured_in = generation;
        }
        payoff_note_queued(ticks_now());
        unlock();
        return CUDA_SUCCESS;
    }
    unlock();

    struct call call = call_inline(entry, args, ORDER(AFTER_STREAM, target.stream, depends_on));
    if (call.result == CUDA_SUCCESS)
        stream_learn(target);
    lock();
    event = event_find(handle);
    if (event && call.result == CUDA_SUCCESS && !is_capturing()) {
        event->uncaptured_in = generation;
        event->was_recorded |= is_record;
    }
    if (is_valid)
        payoff_note_inline(&call, target.stream);
    else
        payoff_note_barrier(&call);
    unlock();
    return call.result;
}

int on_event_record(struct entry *entry, word *args) {
    return use_on_stream(entry, args, args[0], true);
}
int on_event_wait(struct entry *entry, word *args) {
    return use_on_stream(entry, args, args[1], false);
}

int on_context_event(struct entry *entry, word *args) {
    return call_barrier(entry, args,
                        ORDER(AFTER_CONTEXT, as_pointer(args[0]), event_state(args[1]).last_use));
}

int on_event_destroy(struct entry *entry, word *args) {
    lock();
    struct event *event = event_remove(args[0]);
    struct order order = event ? ORDER(WITHOUT_DRAIN, NULL, event->last_use) : ORDER(AFTER_NOTHING);
    bool is_queued =
        queue_is_pending(order.position) && !gate_reason() && queue_call(entry, args, NULL);
    free(event);
    unlock();
    return is_queued ? CUDA_SUCCESS : call_inline(entry, args, order).result;
}

int on_event_query(struct entry *entry, word *args) {
    if (queue_is_pending(event_state(args[0]).last_record))
        return CUDA_ERROR_NOT_READY;
    return call_inline(entry, args, ORDER(WITHOUT_DRAIN)).result;
}

int on_event_elapsed(struct entry *entry, word *args) {
    struct event first = event_state(args[1]), second = event_state(args[2]);
    uint64_t position = larger(first.last_record, second.last_record);
    /* An event that was never recorded is another error, which only the driver can tell. */
    bool is_sure = args[0] && first.has_timing && second.has_timing && first.was_recorded &&
                   second.was_recorded && first.context == second.context;
    if (is_sure && queue_is_pending(position))
        return CUDA_ERROR_NOT_READY;
    return call_inline(entry, args, ORDER(WITHOUT_DRAIN, NULL, position)).result;
}
