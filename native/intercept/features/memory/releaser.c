/* A real free can wait for the whole device, and keeps other threads out of the driver meanwhile.
 * So this thread frees only with new calls held off and the context proven idle. */
#include "features/memory/releaser.h"

#include "base/lock.h"
#include "base/time.h"
#include "features/memory/arenas.h"
#include "queue/exit.h"
#include "queue/gate.h"
#include "queue/queue.h"
#include "state/activity.h"
#include "state/contexts.h"
#include "state/driver.h"
#include "state/threads.h"

enum { ROUND_MICROSECONDS = 250000, PROOF_MICROSECONDS = 20000 };

static bool is_running, is_retired, was_needed;

/* CUDA_SUCCESS if the context has no work. Never blocks. */
static int prove_idle(struct arena *arena, word id) {
    if (activity_is_quiet(id))
        return CUDA_SUCCESS;
    CUevent event = NULL;
    int result = arena_record_event(arena, &event);
    if (result != CUDA_SUCCESS)
        return result;
    uint64_t deadline = ticks_now() + ticks_in_microseconds(PROOF_MICROSECONDS);
    unsigned rounds = 0;
    while ((result = driver.cuEventQuery(event)) == CUDA_ERROR_NOT_READY &&
           activity_calls_are_waiting() && ticks_now() < deadline)
        back_off(&rounds);
    return result;
}

/* Returns false if the context turns out to be gone. */
static bool release_if_idle(struct arena *arena, CUcontext context, word id) {
    int result = driver.cuCtxPushCurrent_v2(context);
    if (result != CUDA_SUCCESS)
        return !error_ends_context(result);
    bool exists = current_context_id() == id;
    result = exists ? prove_idle(arena, id) : CUDA_ERROR_NOT_READY;
    if ((result == CUDA_SUCCESS || error_ends_context(result)) && activity_hold_calls_off())
        arena_release_marked(arena);
    driver.cuCtxPopCurrent_v2(NULL);
    return exists;
}

/* Needs the lock, and lets go of it meanwhile. */
static void sweep(struct arena *arena) {
    arena_mark_surplus(arena, ticks_now());
    if (!arena->blocks.to_release || is_retired || queue_is_pending(queue_tail()) ||
        !context_use_begin())
        return;
    CUcontext context = arena->context;
    word id = arena->id;
    unlock();
    bool exists = true;
    if (activity_ask_calls_to_wait()) {
        if (!queue_is_pending(queue_tail()))
            exists = release_if_idle(arena, context, id);
        activity_admit_calls();
    }
    lock();
    context_use_end();
    if (!exists && arena->id == id)
        arenas_context_gone(context);
}

static void sweep_all(void) {
    for (size_t i = 0; arena_number(i); i++)
        sweep(arena_number(i));
}

static void *release_until_empty(void *unused) {
    for (bool has_work = true; has_work;) {
        sleep_microseconds(ROUND_MICROSECONDS);
        gate_obey_switch();
        lock();
        sweep_all();
        has_work = is_running = blocks_hidden() && !is_retired;
        unlock();
    }
    return unused;
}

bool releaser_claim_start(void) {
    if (likely(is_running))
        return false;
    POKE(was_needed, true);
    return is_running = !is_retired;
}

bool releaser_was_ever_needed(void) { return PEEK(was_needed); }

COLD void releaser_start(void) {
    static bool has_started;
    if (!__atomic_exchange_n(&has_started, true, __ATOMIC_RELAXED))
        exit_drain_first();
    if (!thread_start(release_until_empty, "apex-pool"))
        step_aside(APEX_POOL, APEX_NO_RESOURCES, "no thread");
}

COLD void pool_end(enum apex_reason reason) {
    /* The device can never be proven idle again, so what cannot be released now waits for the
     * program's next free or synchronize. */
    bool is_last_chance =
        reason == APEX_BYPASSED || reason == APEX_SHARED_MEMORY || reason == APEX_NO_RESOURCES;
    lock();
    arenas_mark_everything();
    bool retires = is_last_chance && !is_retired;
    unlock();
    if (!retires)
        return;
    contexts_await_uses();
    lock();
    if (!self.is_submitting)
        sweep_all();
    is_retired = true;
    unlock();
    contexts_await_uses();
}
