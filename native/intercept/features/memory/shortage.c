#include "features/memory/shortage.h"

#include "base/lock.h"
#include "features/memory/arenas.h"
#include "features/memory/releaser.h"
#include "state/contexts.h"
#include "state/driver.h"

/* Needs the lock, and lets go of it meanwhile. */
static void empty_arena(struct arena *arena, word current_id) {
    bool is_current = arena->id == current_id;
    /* The caller vouches for its own context, even during a capture. */
    if (!arena->blocks.to_release || (!is_current && !context_use_begin()))
        return;
    CUcontext context = arena->context;
    unlock();
    if (is_current) {
        arena_release_marked(arena);
    } else if (driver.cuCtxPushCurrent_v2(context) == CUDA_SUCCESS) {
        arena_release_marked(arena);
        driver.cuCtxPopCurrent_v2(NULL);
    }
    lock();
    if (!is_current)
        context_use_end();
}

static void empty_pool(CUdevice device) {
    word id = current_context_id();
    CUstreamCaptureMode mode = capture_mode_exchange(CU_STREAM_CAPTURE_MODE_RELAXED);
    lock();
    arenas_mark_everything();
    for (size_t i = 0; arena_number(i); i++) {
        arena_number(i)->allowance = 0;
        if (device == NO_DEVICE || arena_number(i)->device == device)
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
 * only where it could help. */
COLD bool pool_release_memory(CUdevice device, size_t bytes) {
    if (!releaser_was_ever_needed())
        return false;
    /* Another thread may be half-way through a release. */
    contexts_await_uses();
    if (could_make_room(bytes))
        empty_pool(device);
    return true;
}
