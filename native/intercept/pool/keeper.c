/* A real free can wait for the whole device, and keeps other threads out of the driver meanwhile.
 * So the keeper frees only with new calls held off and the context proven idle. */
#include "pool/keeper.h"

#include "core/activity.h"
#include "core/gate.h"
#include "core/lock.h"
#include "core/process.h"
#include "core/queue.h"
#include "core/time.h"
#include "driver/contexts.h"
#include "driver/driver.h"
#include "pool/arenas.h"

enum { ROUND_MICROSECONDS = 250000, PROOF_MICROSECONDS = 20000 };

static bool is_running, is_retired, was_needed;

/* CUDA_SUCCESS if the context has no work. Never blocks. */
static int prove_idle(struct arena *arena, word id) {
    if (activity_is_quiet(id))
        return CUDA_SUCCESS;
    CUevent event = NULL;
    int result = arena_mark_work(arena, &event);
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
        arena_release_doomed(arena);
    driver.cuCtxPopCurrent_v2(NULL);
    return exists;
}

/* Needs the lock, and lets go of it meanwhile. */
static void sweep(struct arena *arena) {
    arena_doom_surplus(arena, ticks_now());
    if (!arena->doomed || is_retired || queue_is_pending(queue_tail()) || !arenas_use_begins())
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
    arenas_use_ends();
    if (!exists && arena->id == id)
        arenas_context_gone(context);
}

static void sweep_all(void) {
    for (size_t i = 0; arena_number(i); i++)
        sweep(arena_number(i));
}

static void *keep(void *unused) {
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

bool keeper_is_needed(void) {
    if (likely(is_running))
        return false;
    POKE(was_needed, true);
    return is_running = !is_retired;
}

bool keeper_was_ever_needed(void) { return PEEK(was_needed); }

COLD void keeper_start(void) {
    static bool has_started;
    if (!__atomic_exchange_n(&has_started, true, __ATOMIC_RELAXED))
        process_drain_first_at_exit();
    if (!thread_start(keep, "apex-pool"))
        step_aside(APEX_POOL, APEX_NO_RESOURCES, "no thread");
}

COLD void keeper_empty_pool(bool is_last_chance) {
    lock();
    arenas_doom_everything();
    bool retires = is_last_chance && !is_retired;
    unlock();
    if (!retires)
        return;
    arenas_await_users();
    lock();
    if (!self.is_submitting)
        sweep_all();
    is_retired = true;
    unlock();
    arenas_await_users();
}
