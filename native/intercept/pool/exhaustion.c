#include "pool/exhaustion.h"

#include "batch/batch.h"
#include "core/gate.h"
#include "core/lock.h"
#include "core/segment.h"
#include "core/time.h"
#include "driver/captures.h"
#include "driver/driver.h"
#include "pool/arenas.h"
#include "pool/keeper.h"

enum { EVERY_DEVICE = NO_DEVICE };
/* In microseconds. The waits double, and come to two seconds. */
enum { FIRST_RETRY_WAIT = 1000, LAST_RETRY_WAIT = 1024000 };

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

static void empty_pool(CUdevice device) {
    word id = current_context_id();
    CUstreamCaptureMode mode = capture_mode_exchange(CU_STREAM_CAPTURE_MODE_RELAXED);
    lock();
    arenas_doom_everything();
    for (size_t i = 0; arena_number(i); i++) {
        arena_number(i)->allowance = 0;
        if (device == EVERY_DEVICE || arena_number(i)->device == device)
            empty_arena(arena_number(i), id);
    }
    unlock();
    capture_mode_exchange(mode);
}

static bool could_make_room(size_t bytes) {
    size_t free_bytes = 0, total = 0;
    if (!bytes || !current_context() || driver.cuMemGetInfo_v2(&free_bytes, &total) != CUDA_SUCCESS)
        return true;
    lock();
    bool could = excess(bytes, free_bytes) <= blocks_most_hidden_bytes();
    unlock();
    return could;
}

/* A release waits for the device's kernels, which may be waiting for this thread. So it is made
 * only where it could help. `bytes` is 0 if the need is not known. */
static bool relieve(CUdevice device, size_t bytes) {
    lock();
    bool may_drop_graphs = !is_capturing();
    unlock();
    CUcontext context = may_drop_graphs ? current_context() : NULL;
    bool had_graphs = context && batch_drop_graphs(context);
    if (!keeper_was_ever_needed())
        return had_graphs;
    /* Another thread may be half-way through a release. */
    arenas_await_users();
    if (could_make_room(bytes))
        empty_pool(device);
    return true;
}

COLD bool exhaustion_relieve(void) { return relieve(current_device(), 0); }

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
    case CLASS_memset:
    case CLASS_device_copy:
    case CLASS_event_record:
    case CLASS_event_wait:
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
    case CLASS_array_create:
    case CLASS_image_load:
    case CLASS_image_look_up:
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
    /* Any other call may name another device than the current one. */
    bool is_plain = entry->kind == CLASS_plain_alloc;
    bool has_room =
        is_harmless && (is_plain ? relieve(current_device(), args[1]) : relieve(EVERY_DEVICE, 0));
    int result = has_room ? call_real(entry, args) : CUDA_ERROR_OUT_OF_MEMORY;
    /* An allocation may yet be spilled, and notes its own size if not. */
    if (result == CUDA_ERROR_OUT_OF_MEMORY && !is_allocation(entry))
        exhaustion_note(0);
    return result;
}

COLD int exhaustion_retry_queued(struct entry *entry, const word *args) {
    int result = CUDA_ERROR_OUT_OF_MEMORY;
    if (!may_repeat(entry) || self.holds_lock)
        return result;
    /* From now on such errors reach the program, which may have memory of its own to free. */
    step_aside(APEX_SUBMIT, APEX_LOW_MEMORY, entry->function->name);
    exhaustion_relieve();
    result = call_real(entry, args);
    /* A library can do without an allocation. Other work is lost unless memory turns up. */
    for (unsigned wait = FIRST_RETRY_WAIT;
         result == CUDA_ERROR_OUT_OF_MEMORY && !is_allocation(entry) && wait <= LAST_RETRY_WAIT;
         wait *= 2) {
        sleep_microseconds(wait);
        result = call_real(entry, args);
    }
    return result;
}

COLD void exhaustion_note(size_t requested_bytes) {
    size_t free_bytes = 0, total = 0;
    if (driver.cuMemGetInfo_v2 && current_context())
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
