#include "pool/exhaustion.h"

#include "core/lock.h"
#include "core/segment.h"
#include "driver/captures.h"
#include "driver/contexts.h"
#include "driver/driver.h"
#include "pool/arenas.h"
#include "pool/keeper.h"

/* Needs the lock, and lets go of it meanwhile. */
static void empty_arena(struct arena *arena, word current_id) {
    bool is_current = arena->id == current_id;
    /* The caller vouches for its own context, even during a capture. */
    if (!arena->doomed || (!is_current && !arenas_use_begins()))
        return;
    CUcontext context = arena->context;
    unlock();
    if (is_current) {
        arena_release_doomed(arena);
    } else if (driver.cuCtxPushCurrent_v2(context) == CUDA_SUCCESS) {
        arena_release_doomed(arena);
        driver.cuCtxPopCurrent_v2(NULL);
    }
    lock();
    if (!is_current)
        arenas_use_ends();
}

static void empty_pool(void) {
    word id = current_context_id();
    /* Another thread may be half-way through a release. */
    arenas_await_users();
    CUstreamCaptureMode mode = capture_mode_exchange(CU_STREAM_CAPTURE_MODE_RELAXED);
    lock();
    arenas_doom_everything();
    for (size_t i = 0; arena_number(i); i++) {
        arena_number(i)->allowance = 0;
        empty_arena(arena_number(i), id);
    }
    unlock();
    capture_mode_exchange(mode);
}

COLD bool exhaustion_relieve(void) {
    lock();
    bool has_graphs = PEEK(segment->counters.launches_batched) && !is_capturing();
    unlock();
    CUcontext context = has_graphs ? current_context() : NULL;
    if (context)
        contexts_drop_graphs(context);
    bool has_held = keeper_was_ever_needed();
    if (has_held)
        empty_pool();
    return has_held || context;
}

static bool is_allocation(const struct entry *entry) {
    return entry->kind == CLASS_alloc || entry->kind == CLASS_ordered_alloc ||
           entry->kind == CLASS_plain_alloc || entry->kind == CLASS_alloc_pitch;
}

/* Whether a failed call of this class has changed nothing. */
static bool may_repeat(const struct entry *entry) {
    switch (entry->kind) {
    case CLASS_launch:
    case CLASS_launch_ex:
    case CLASS_launch_cooperative:
    case CLASS_graph_launch:
    case CLASS_graph_kernel:
    case CLASS_graph_event_node:
    case CLASS_attribute_get: /* these three load their kernel on first use */
    case CLASS_attribute_set:
    case CLASS_occupancy:
    case CLASS_event_create:
    case CLASS_context_create:
    case CLASS_primary_retain:
    case CLASS_unordered:
    case CLASS_unload:
        return true;
    default:
        return is_allocation(entry);
    }
}

COLD int exhaustion_retry(struct entry *entry, const word *args) {
    lock();
    /* A failure on a stream may have spoiled its capture. */
    bool is_harmless = is_capturing() ? is_allocation(entry) && entry->function->stream == NO_STREAM
                                      : may_repeat(entry);
    unlock();
    int result =
        is_harmless && exhaustion_relieve() ? call_real(entry, args) : CUDA_ERROR_OUT_OF_MEMORY;
    /* An allocation may yet be spilled, and notes its own size if not. */
    if (result == CUDA_ERROR_OUT_OF_MEMORY && !is_allocation(entry))
        exhaustion_note(0);
    return result;
}

COLD void exhaustion_note(size_t requested_bytes) {
    size_t free_bytes = 0, total = 0;
    if (driver.cuMemGetInfo_v2)
        driver.cuMemGetInfo_v2(&free_bytes, &total);
    struct apex_counters *counters = &segment->counters;
    lock();
    counters->oom_ticks = ticks_now();
    counters->oom_requested_bytes = requested_bytes;
    counters->oom_live_bytes = blocks_live_bytes();
    counters->oom_free_bytes = free_bytes;
    counters->oom_tensor_bytes = PEEK(counters->tensor_bytes);
    counters->oom_count++;
    unlock();
}
