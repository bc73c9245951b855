#include "pool/pool.h"

#include "batch/graph_memory.h"
#include "compress/compress.h"
#include "core/activity.h"
#include "core/failure.h"
#include "core/gate.h"
#include "core/lock.h"
#include "core/segment.h"
#include "driver/contexts.h"
#include "driver/driver.h"
#include "driver/ranges.h"
#include "pool/keeper.h"

/* A program that frees nothing, such as PyTorch in its steady state, pays nothing. */
static bool has_seen_free;

bool pool_is_open(void) {
    return !has_stepped_aside(APEX_POOL) && arenas_are_usable() && !PEEK(failure_error);
}

bool pool_may_hold(const struct block *block, word context_id) {
    return block->state == BLOCK_LIVE && !block->is_exposed && block->arena &&
           block->arena->id == context_id &&
           (block->memory == MEMORY_PLAIN || block->memory == MEMORY_COMPRESSIBLE) &&
           pool_is_open();
}

static bool next_wish(struct arena *arena, size_t freeing, struct apex_pool_wish *wish) {
    lock();
    uint64_t now = ticks_now();
    bool has_wish = pool_is_open() && arena->allowance &&
                    apex_pool_wish(&arena->cache, freeing, now, wish) &&
                    !compress_suits(wish->bytes);
    unlock();
    return has_wish;
}

/* Spends time that the thread would have waited anyway. The queue is drained. */
static void allocate_ahead(struct arena *arena, size_t freeing) {
    CUevent work_done = NULL;
    struct apex_pool_wish wish;
    for (int i = 0; i < APEX_POOL_AHEAD_PER_WAIT && next_wish(arena, freeing, &wish); i++) {
        CUdeviceptr address = 0;
        if ((!work_done && arena_mark_work(arena, &work_done) != CUDA_SUCCESS) ||
            driver.cuEventQuery(work_done) != CUDA_ERROR_NOT_READY ||
            driver.cuMemAlloc_v2(&address, wish.bytes) != CUDA_SUCCESS)
            return;
        lock();
        bool is_stocked = arena_stock(arena, &wish, address), needs_keeper = keeper_is_needed();
        unlock();
        if (!is_stocked)
            driver.cuMemFree_v2(address);
        if (needs_keeper)
            keeper_start();
    }
}

/* What the driver's own free would have waited for. */
static int wait_for_context(struct arena *arena, word id, size_t freeing, struct call *call) {
    uint32_t outer_call = call_enter(call->entry, call->start);
    activity_wait_begins();
    drain_for(ORDER(AFTER_CONTEXT));
    call->drained = ticks_now();
    allocate_ahead(arena, freeing);
    int result = driver.cuCtxSynchronize();
    if (result == CUDA_SUCCESS)
        activity_wait_ended(id);
    call_leave(outer_call);
    return result;
}

/* Lets go of the lock meanwhile. Returns the block, or NULL if the driver must see the free. */
static __attribute__((noinline)) struct block *prepare_slowly(struct block *block,
                                                              struct call *call) {
    struct arena *arena = block->arena;
    CUdeviceptr address = block->address;
    size_t bytes = block->bytes;
    word id = arena->id;
    bool needs_measuring = arena_needs_measuring(arena, call->start);
    block_set_state(block, BLOCK_LEAVING);
    POKE(has_seen_free, true);
    arenas_use_begins();
    unlock();
    if (needs_measuring)
        arena_measure_room(arena);
    int result = activity_is_quiet(id) ? CUDA_SUCCESS : wait_for_context(arena, id, bytes, call);
    call->end = ticks_now();
    lock();
    arenas_use_ends();
    block = block_at(address);
    if (!block || block->state != BLOCK_LEAVING)
        return NULL;
    block_set_state(block, BLOCK_LIVE);
    return result == CUDA_SUCCESS && pool_may_hold(block, id) ? block : NULL;
}

enum pool_answer pool_offer(struct block *block, struct call *call) {
    if (!activity_is_quiet(block->arena->id) || arena_needs_measuring(block->arena, call->start))
        block = prepare_slowly(block, call);
    if (!block)
        return POOL_NOT_ASKED;
    range_forget(block->address);
    return arena_give(block, larger(call->start, call->end)) ? POOL_KEPT : POOL_DECLINED;
}

static COLD void release_in_use(struct arena *arena) {
    uint64_t start = ticks_now();
    arena_release_doomed(arena);
    lock();
    arenas_use_ends();
    segment->counters.allocation_ticks += excess(ticks_now(), start);
    unlock();
}

void pool_unlock_and_tidy(struct arena *arena, uint64_t now) {
    if (arena)
        arena_doom_surplus(arena, now);
    bool releases = unlikely(arena && arena->doomed) && arenas_use_begins();
    bool needs_keeper = blocks_hidden() && keeper_is_needed();
    unlock();
    if (releases)
        release_in_use(arena);
    if (unlikely(needs_keeper))
        keeper_start();
}

void pool_unlock_after_miss(struct arena *arena, uint64_t now) {
    if (!arena || !blocks_hidden()) {
        unlock();
        return;
    }
    if (!arena->allowance && arenas_use_begins()) {
        unlock();
        arena_measure_room(arena);
        lock();
        arenas_use_ends();
    }
    pool_unlock_and_tidy(activity_is_quiet(arena->id) ? arena : NULL, now);
}

word pool_before_synchronize(CUcontext context) {
    if (likely(!PEEK(has_seen_free)) || (context && context != current_context()))
        return 0;
    word id = current_context_id();
    lock();
    struct arena *arena = arena_find(id);
    struct apex_pool_wish wish;
    bool has_wish = arena && !activity_is_quiet(id) && pool_is_open() &&
                    apex_pool_wish(&arena->cache, 0, ticks_now(), &wish) && arenas_use_begins();
    unlock();
    if (!arena)
        return 0;
    activity_wait_begins();
    if (has_wish) {
        drain_for(ORDER(AFTER_CONTEXT));
        allocate_ahead(arena, 0);
        lock();
        arenas_use_ends();
        unlock();
    }
    return id;
}

void pool_after_synchronize(word context_id) {
    activity_wait_ended(context_id);
    if (!blocks_hidden() || !activity_is_quiet(context_id))
        return;
    lock();
    pool_unlock_and_tidy(arena_find(context_id), ticks_now());
}

/* The program may plan by this figure, and an allocation that needs the cache gets it. */
int on_memory_info(struct entry *entry, word *args) {
    size_t *free_bytes = as_pointer(args[0]);
    int result = on_unordered(entry, args);
    if (result != CUDA_SUCCESS || !free_bytes)
        return result;
    CUcontext context = current_context();
    CUdevice device = current_device();
    lock();
    uint64_t held = arenas_footprint_on(device) + graph_memory_of(context);
    unlock();
    *free_bytes += held;
    return result;
}

/* A free would have to wait for the other context's work as well. */
static int share_memory(struct entry *entry, word *args) {
    step_aside(APEX_POOL, APEX_SHARED_MEMORY, entry->function->name);
    return on_unordered(entry, args);
}

/* Its work is also its primary context's, whereas the queue takes contexts to be independent. */
int on_green_context(struct entry *entry, word *args) {
    step_aside(APEX_SUBMIT, APEX_UNUSUAL_CALL, "the program has green contexts");
    return share_memory(entry, args);
}

int on_peer_access(struct entry *entry, word *args) {
    contexts_note_peers();
    step_aside(APEX_COMPRESS, APEX_SHARED_MEMORY, entry->function->name);
    int result = share_memory(entry, args);
    if (result == CUDA_SUCCESS)
        compress_open_to_current_device(as_pointer(args[0]));
    return result;
}
