#include "features/memory/pool.h"

#include "base/lock.h"
#include "base/options.h"
#include "calls/call.h"
#include "calls/handlers.h"
#include "features/memory/compress.h"
#include "features/memory/releaser.h"
#include "queue/failure.h"
#include "record/segment.h"
#include "record/status.h"
#include "state/activity.h"
#include "state/contexts.h"
#include "state/driver.h"
#include "state/ranges.h"

/* A program that frees nothing, such as PyTorch in its steady state, pays nothing. */
static bool has_seen_free;

bool memory_is_wanted(void) {
    return feature_is_wanted(APEX_POOL) || feature_is_wanted(APEX_COMPRESS) ||
           feature_is_wanted(APEX_L2) || feature_is_wanted(APEX_SPILL);
}

bool pool_is_open(void) {
    return !has_stepped_aside(APEX_POOL) && contexts_are_usable() && !PEEK(failure_error);
}

bool pool_may_hold(const struct block *block, word context_id) {
    return block->state == BLOCK_LIVE && !block->is_exposed && block->cache &&
           arena_of(block)->id == context_id &&
           (block->memory == MEMORY_PLAIN || block->memory == MEMORY_COMPRESSIBLE) &&
           pool_is_open();
}

static bool next_forecast(struct arena *arena, size_t freeing,
                          struct apex_pool_forecast *forecast) {
    lock();
    uint64_t now = ticks_now();
    bool has_forecast = pool_is_open() && arena->allowance &&
                        apex_pool_predict(&arena->cache, freeing, now, forecast) &&
                        !compress_suits(forecast->bytes);
    unlock();
    return has_forecast;
}

/* Spends time that the thread would have waited anyway. The queue is drained. */
static void allocate_ahead(struct arena *arena, size_t freeing) {
    CUevent work_done = NULL;
    struct apex_pool_forecast forecast;
    for (int i = 0; i < APEX_POOL_AHEAD_PER_WAIT && next_forecast(arena, freeing, &forecast); i++) {
        CUdeviceptr address = 0;
        if ((!work_done && arena_record_event(arena, &work_done) != CUDA_SUCCESS) ||
            driver.cuEventQuery(work_done) != CUDA_ERROR_NOT_READY ||
            driver.cuMemAlloc_v2(&address, forecast.bytes) != CUDA_SUCCESS)
            return;
        lock();
        bool is_added = arena_add_ahead(arena, &forecast, address),
             starts_releaser = releaser_claim_start();
        unlock();
        if (!is_added)
            driver.cuMemFree_v2(address);
        if (starts_releaser)
            releaser_start();
    }
}

/* What the driver's own free would have waited for. */
static int wait_for_context(struct arena *arena, word id, size_t freeing, struct call *call) {
    uint32_t outer_call = call_enter(call->entry, call->start);
    activity_begin_wait();
    drain_for(ORDER(AFTER_CONTEXT));
    call->drained = ticks_now();
    allocate_ahead(arena, freeing);
    int result = driver.cuCtxSynchronize();
    if (result == CUDA_SUCCESS)
        activity_end_wait(id);
    call_leave(outer_call);
    return result;
}

/* Lets go of the lock meanwhile. Returns the block, or NULL if the driver must see the free. */
static __attribute__((noinline)) struct block *prepare_slowly(struct block *block,
                                                              struct call *call) {
    struct arena *arena = arena_of(block);
    CUdeviceptr address = block->address;
    size_t bytes = block->bytes;
    word id = arena->id;
    bool needs_measuring = arena_needs_measuring(arena, call->start);
    block_set_state(block, BLOCK_LEAVING);
    POKE(has_seen_free, true);
    context_use_begin();
    unlock();
    if (needs_measuring)
        arena_measure_room(arena);
    int result = activity_is_quiet(id) ? CUDA_SUCCESS : wait_for_context(arena, id, bytes, call);
    call->end = ticks_now();
    lock();
    context_use_end();
    block = block_at(address);
    if (!block || block->state != BLOCK_LEAVING)
        return NULL;
    block_set_state(block, BLOCK_LIVE);
    return result == CUDA_SUCCESS && pool_may_hold(block, id) ? block : NULL;
}

enum pool_answer pool_offer(struct block *block, struct call *call) {
    if (!activity_is_quiet(arena_of(block)->id) ||
        arena_needs_measuring(arena_of(block), call->start))
        block = prepare_slowly(block, call);
    if (!block)
        return POOL_NOT_ASKED;
    range_forget(block->address);
    return arena_give(block, larger(call->start, call->end)) ? POOL_KEPT : POOL_DECLINED;
}

static COLD void release_in_use(struct arena *arena) {
    uint64_t start = ticks_now();
    arena_release_marked(arena);
    lock();
    context_use_end();
    segment->counters.allocation_ticks += excess(ticks_now(), start);
    unlock();
}

void pool_unlock_and_tidy(struct arena *arena, uint64_t now) {
    if (arena)
        arena_mark_surplus(arena, now);
    bool releases = unlikely(arena && arena->blocks.to_release) && context_use_begin();
    bool starts_releaser = blocks_hidden() && releaser_claim_start();
    unlock();
    if (releases)
        release_in_use(arena);
    if (unlikely(starts_releaser))
        releaser_start();
}

/* An allocation never waits, so this releases only if nothing can be running. */
void pool_note_allocation(size_t bytes, uint64_t now) {
    word id = memory_is_wanted() ? current_context_id() : 0;
    lock();
    struct arena *arena = arena_for(id);
    if (arena)
        arena->allowance = excess(arena->allowance, bytes);
    if (!arena || !blocks_hidden()) {
        unlock();
        return;
    }
    if (!arena->allowance && context_use_begin()) {
        unlock();
        arena_measure_room(arena);
        lock();
        context_use_end();
    }
    pool_unlock_and_tidy(activity_is_quiet(arena->id) ? arena : NULL, now);
}

/* Returns the id of the context if the pool has a use for its being idle, or 0. */
static word before_synchronize(CUcontext context) {
    if (likely(!PEEK(has_seen_free)) || (context && context != current_context()))
        return 0;
    word id = current_context_id();
    lock();
    struct arena *arena = arena_find(id);
    struct apex_pool_forecast forecast;
    bool has_forecast = arena && !activity_is_quiet(id) && pool_is_open() &&
                        apex_pool_predict(&arena->cache, 0, ticks_now(), &forecast) &&
                        context_use_begin();
    unlock();
    if (!arena)
        return 0;
    activity_begin_wait();
    if (has_forecast) {
        drain_for(ORDER(AFTER_CONTEXT));
        allocate_ahead(arena, 0);
        context_use_end();
    }
    return id;
}

int pool_synchronize(struct entry *entry, word *args) {
    word id = before_synchronize(entry->function->arity ? as_pointer(args[0]) : NULL);
    int result = call_inner(APEX_POOL, entry, args);
    if (!id || result != CUDA_SUCCESS)
        return result;
    activity_end_wait(id);
    if (blocks_hidden() && activity_is_quiet(id)) {
        lock();
        pool_unlock_and_tidy(arena_find(id), ticks_now());
    }
    return result;
}
