#include "state/streams.h"

#include "base/lock.h"
#include "base/map.h"
#include "state/contexts.h"
#include "state/driver.h"
#include "state/log.h"

/* From a stream, or a context for its legacy stream, to its context. Contexts are aligned, so the
 * low bit is free to say that the stream does not synchronise with the legacy one. */
static struct map known_streams;
static uint64_t destroyed;
enum { NON_BLOCKING = 1 };

CUstream stream_named(const struct entry *entry, CUstream handle) {
    if (!handle)
        return entry->per_thread ? CU_STREAM_PER_THREAD : NULL;
    return handle == CU_STREAM_LEGACY ? NULL : handle;
}

CUstream stream_of(const struct entry *entry, const word *args) {
    int position = entry->function->stream;
    return stream_named(entry, position == NO_STREAM ? NULL : as_pointer(args[position]));
}

static word key_of(struct target target) {
    return target.stream ? (word)target.stream : ~(word)target.context;
}
static CUcontext context_in(word value) { return as_pointer(value & ~(word)NON_BLOCKING); }

CUcontext stream_context(CUstream stream) {
    return context_in(map_get(&known_streams, (word)stream));
}

bool stream_is_known(struct target target) {
    return target.context && context_in(map_get(&known_streams, key_of(target))) == target.context;
}

void stream_forget(CUstream stream) {
    map_remove(&known_streams, (word)stream);
    ADD(destroyed, 1);
}

uint64_t streams_destroyed(void) { return PEEK(destroyed); }

static bool is_in(word value, void *context) { return !context || context_in(value) == context; }

void streams_forget(CUcontext context) { map_remove_if(&known_streams, is_in, context); }

/* Asks the driver. Returns a value for `known_streams`, or 0. */
static word describe(CUstream stream) {
    if (!stream || stream == CU_STREAM_PER_THREAD)
        return (word)current_context();
    CUcontext context = NULL;
    unsigned flags = 0;
    logs_mute();
    bool is_known =
        !driver.cuStreamGetCtx(stream, &context) && !driver.cuStreamGetFlags(stream, &flags);
    logs_unmute();
    if (!is_known)
        return 0;
    return (word)context | (flags & CU_STREAM_NON_BLOCKING ? NON_BLOCKING : 0);
}

void stream_remember(struct target target) {
    uint64_t generation = contexts_generation();
    word value = describe(target.stream);
    /* A function that APEX does not know may have begun a capture. */
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (context_in(value) != target.context || driver.cuStreamIsCapturing(target.stream, &status) ||
        status != CU_STREAM_CAPTURE_STATUS_NONE)
        return;
    lock();
    if (generation == contexts_generation())
        map_put(&known_streams, key_of(target), value);
    unlock();
}

bool stream_is_ordered_after(CUstream stream, struct target target) {
    lock();
    word queued = map_get(&known_streams, key_of(target)),
         own = map_get(&known_streams, (word)stream);
    unlock();
    if (!own)
        own = describe(stream);
    /* A stream that the driver cannot describe takes no work either. */
    if (context_in(own) != target.context)
        return false;
    return !queued || stream == target.stream || (!stream && !(queued & NON_BLOCKING)) ||
           (!target.stream && !(own & NON_BLOCKING));
}
