/* Decides, for each function, which handlers its calls pass. */
#include "calls/handlers.h"

#include "base/options.h"
#include "calls/call.h"
#include "queue/failure.h"

/* What each feature's handler stands in front of. */
static handler *inner_handlers[ENTRY_COUNT][APEX_FEATURE_COUNT];

static handler *const class_handlers[] = {
#define CLASS_ROW(name, handler) on_##handler,
    EACH_CLASS(CLASS_ROW)
#undef CLASS_ROW
};

static bool is_wrapped(const struct function *function) {
    for (unsigned feature = 0; feature < APEX_FEATURE_COUNT; feature++)
        if (features_wrap(feature, function))
            return true;
    return false;
}

void *route_for(const struct function *function) {
    unsigned traits = function->traits;
    if (!is_wrapped(function)) {
        if (traits & TRAIT_DIRECT || (options()->observe && traits & TRAIT_UNRECORDED))
            return NULL;
        if (traits & TRAIT_READ)
            return route_read;
    }
    return traits & TRAIT_BEFORE ? route_before : traits & TRAIT_QUERY ? route_query : route_around;
}

handler *handler_for(const struct entry *entry) {
    handler *outermost = class_handlers[entry->kind];
    for (unsigned feature = 0; feature < APEX_FEATURE_COUNT; feature++) {
        handler *own = features_wrap(feature, entry->function);
        if (own) {
            inner_handlers[entry_index(entry)][feature] = outermost;
            outermost = own;
        }
    }
    return outermost;
}

int call_inner(enum apex_feature feature, struct entry *entry, word *args) {
    return inner_handlers[entry_index(entry)][feature](entry, args);
}

int on_direct(struct entry *entry, word *args) { return call_real(entry, args); }

int on_read(struct entry *entry, word *args) {
    int error = failure_for(entry, args);
    return error ? error : call_real(entry, args);
}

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

int on_profiler(struct entry *entry, word *args) {
    (void)args;
    step_aside(APEX_SUBMIT, APEX_PROFILER, entry->function->name);
    return 0;
}
