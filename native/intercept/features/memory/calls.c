/* The calls that the memory features answer, or must hear of. */
#include "features/memory/calls.h"

#include "base/lock.h"
#include "base/options.h"
#include "calls/allocations.h"
#include "calls/call.h"
#include "calls/handlers.h"
#include "features/memory/compress.h"
#include "features/memory/pool.h"
#include "features/memory/screen.h"
#include "features/memory/spill.h"
#include "queue/failure.h"
#include "queue/gate.h"
#include "record/segment.h"
#include "record/status.h"
#include "state/contexts.h"
#include "state/driver.h"
#include "state/ranges.h"

/* Needs the lock. True if the pool has answered the call. */
static bool take_from_pool(struct arena *arena, struct call *call, const word *args, size_t bytes) {
    call->is_pooled = arena && bytes && args[0] && pool_is_open();
    const struct block *block = call->is_pooled ? arena_take(arena, bytes, call->start) : NULL;
    if (!block) {
        segment->counters.pool_misses += call->is_pooled;
        return false;
    }
    *(CUdeviceptr *)as_pointer(args[0]) = block->address;
    segment->counters.pool_hits++;
    record_allocation(call, args, bytes);
    return true;
}

static void ask_driver(struct call *call, const word *args) {
    bool is_pooled = call->is_pooled;
    uint64_t start = call->start;
    *call = call_inline(call->entry, args, ORDER(AFTER_NOTHING));
    call->is_pooled = is_pooled;
    call->start = start;
}

/* With `compress` or `spill`. Returns the kind of memory that it got. */
static COLD enum block_memory allocate_specially(struct call *call, const word *args,
                                                 CUdevice device) {
    size_t bytes = args[1];
    bool may_spill = !has_stepped_aside(APEX_SPILL), was_asked = false;
    CUdeviceptr address = 0;
    call->result = CUDA_ERROR_OUT_OF_MEMORY;
    if (!may_spill || !spill_decide_early(bytes)) {
        address = compress_suits(bytes) ? compress_allocate(device, bytes) : 0;
        was_asked = !address;
        if (was_asked)
            ask_driver(call, args);
    }
    enum block_memory memory = address ? MEMORY_COMPRESSIBLE : MEMORY_PLAIN;
    if (!address && call->result == CUDA_ERROR_OUT_OF_MEMORY && may_spill &&
        !spill_count_refusal(bytes)) {
        address = spill_allocate(bytes);
        memory = address ? MEMORY_SPILLED : MEMORY_PLAIN;
        if (!address && !was_asked)
            ask_driver(call, args);
    }
    if (address) {
        *(CUdeviceptr *)as_pointer(args[0]) = address;
        call->result = CUDA_SUCCESS;
    }
    if (call->result == CUDA_SUCCESS)
        spill_forget_refusals();
    call->end = ticks_now();
    return memory;
}

/* Called with the lock, which it releases. */
static __attribute__((noinline)) int allocate_anew(struct arena *arena, struct call *call,
                                                   const word *args) {
    struct block block = {.bytes = args[1], .cache = (struct block_cache *)arena};
    bool is_special = (compress_suits(block.bytes) || !has_stepped_aside(APEX_SPILL)) && arena &&
                      block.bytes && args[0] && contexts_are_usable() && !PEEK(failure_error);
    CUdevice device = arena ? arena->device : 0;
    unlock();
    gate_obey_switch();
    if (is_special)
        block.memory = allocate_specially(call, args, device);
    else
        ask_driver(call, args);
    int result = finish_allocation(call, args, block);
    if (block.memory == MEMORY_SPILLED)
        spill_settle(block.bytes);
    return result;
}

static FLATTEN int allocate(struct entry *entry, word *args) {
    struct call call = {.entry = entry, .start = ticks_now()};
    word id = current_context_id();
    lock();
    struct arena *arena = arena_for(id);
    if (!take_from_pool(arena, &call, args, args[1]))
        return allocate_anew(arena, &call, args);
    unlock();
    return CUDA_SUCCESS;
}

/* A pitched block is a plain one, once the driver has said what pitch it gives to such rows. */
static int allocate_pitched(struct entry *entry, word *args) {
    enum { MAX_PITCHES = 4096 };
    struct call call = {.entry = entry, .start = ticks_now()};
    size_t *pitch = as_pointer(args[ARG_PITCH]), bytes = 0;
    word id = current_context_id(),
         rows = hash_add(hash_add(0, args[ARG_WIDTH]), (unsigned)args[ARG_ELEMENT]);
    lock();
    struct arena *arena = arena_for(id);
    size_t known = arena && pitch ? map_get(&arena->pitches, rows) : 0;
    bool is_hit = known && !__builtin_mul_overflow(known, args[ARG_HEIGHT], &bytes) &&
                  take_from_pool(arena, &call, args, bytes);
    unlock();
    if (is_hit) {
        *pitch = known;
        return CUDA_SUCCESS;
    }
    ask_driver(&call, args);
    lock();
    if (!call.result && pitch && arena && arena->id == id && arena->pitches.count < MAX_PITCHES)
        map_put(&arena->pitches, rows, *pitch);
    unlock();
    return finish_allocation(
        &call, args,
        (struct block){.bytes = pitched_bytes(&call, args), .cache = (struct block_cache *)arena});
}

/* The driver's free does not take compressible or spilled memory. Called with the lock, which it
 * releases. During a capture the release is put off. */
static COLD int free_own_memory(struct block *block, struct call *call) {
    struct block freed = *block;
    block_set_state(block, BLOCK_LEAVING);
    range_forget(freed.address);
    unlock();
    drain_for(ORDER(AFTER_CONTEXT, freed.context));
    lock();
    block = block_at(freed.address);
    if (block && block->state == BLOCK_LEAVING) {
        block->may_be_in_use = true;
        arena_mark_for_release(block);
    }
    if (context_use_begin()) {
        unlock();
        call->result = driver.cuCtxPushCurrent_v2(freed.context);
        if (call->result == CUDA_SUCCESS) {
            call->result = arena_release_marked(arena_of(&freed));
            driver.cuCtxPopCurrent_v2(NULL);
        }
        lock();
        context_use_end();
    }
    call->end = ticks_now();
    record_free(call, freed.address, freed.bytes);
    payoff_note_barrier(call);
    pool_unlock_and_tidy(NULL, call->end);
    return call->result;
}

static bool is_own_memory(const struct block *block) {
    return block && block->state == BLOCK_LIVE &&
           (block->memory == MEMORY_COMPRESSIBLE || block->memory == MEMORY_SPILLED);
}

/* Called with the lock, which it releases. */
static __attribute__((noinline)) int free_unkept(struct call *call, word *args, word id) {
    struct block *block = block_at(args[0]);
    if (is_own_memory(block))
        return free_own_memory(block, call);
    bool was_live = block && block->state == BLOCK_LIVE;
    int result = free_in_driver(call, args);
    if (id && blocks_hidden() && was_live && result == CUDA_SUCCESS) {
        lock();
        pool_unlock_and_tidy(arena_find(id), ticks_now());
    }
    return result;
}

static FLATTEN int free_block(struct entry *entry, word *args) {
    struct call call = {.entry = entry, .start = ticks_now()};
    word id = current_context_id();
    lock();
    struct block *block = block_at(args[0]);
    if (!block || !pool_may_hold(block, id))
        return free_unkept(&call, args, id);
    struct arena *arena = arena_of(block);
    size_t bytes = block->bytes;
    enum pool_answer answer = pool_offer(block, &call);
    call.is_pooled = answer != POOL_NOT_ASKED;
    if (answer != POOL_KEPT)
        return free_unkept(&call, args, id);
    record_free(&call, args[0], bytes);
    if (call.drained)
        payoff_note_barrier(&call);
    pool_unlock_and_tidy(arena, larger(call.start, call.end));
    return CUDA_SUCCESS;
}

static int free_in_stream(struct entry *entry, word *args) {
    lock();
    struct block *block = block_at(args[0]);
    if (is_own_memory(block))
        return free_own_memory(block, &(struct call){entry, .start = ticks_now()});
    unlock();
    return call_inner(APEX_POOL, entry, args);
}

/* A free would have to wait for the other context's work as well. */
static int share_memory(struct entry *entry, word *args) {
    step_aside(APEX_POOL, APEX_SHARED_MEMORY, entry->function->name);
    return call_inner(APEX_POOL, entry, args);
}

/* It may start work, begin a capture or end a context, and APEX does not see it return. */
static int end_for_unknown_call(struct entry *entry, word *args) {
    int error = call_inner(APEX_POOL, entry, args);
    step_aside(APEX_POOL, APEX_BYPASSED, entry->function->name);
    return error;
}

static int end_context(struct entry *entry, word *args) {
    int result = call_inner(APEX_POOL, entry, args);
    arenas_release_orphans();
    return result;
}

handler *memory_wrap(const struct function *function) {
    if (!memory_is_wanted())
        return NULL;
    switch (function->kind) {
    case CLASS_plain_alloc:
        return allocate;
    case CLASS_alloc_pitch:
        return allocate_pitched;
    case CLASS_plain_free:
        return free_block;
    case CLASS_free:
        return feature_is_wanted(APEX_COMPRESS) || feature_is_wanted(APEX_SPILL) ? free_in_stream
                                                                                 : NULL;
    case CLASS_context_sync:
        return pool_synchronize;
    case CLASS_peer_access:
    case CLASS_green_context:
        return share_memory;
    case CLASS_unknown:
        return end_for_unknown_call;
    case CLASS_context_destroy:
    case CLASS_primary_release:
    case CLASS_primary_reset:
        return end_context;
    default:
        return *function->addresses ? screen_call : NULL;
    }
}
