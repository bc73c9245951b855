/* Device memory coming and going. */
#include "driver/allocations.h"

#include "compress/compress.h"
#include "core/failure.h"
#include "core/gate.h"
#include "core/lock.h"
#include "core/trace.h"
#include "driver/contexts.h"
#include "driver/driver.h"
#include "driver/ranges.h"
#include "driver/streams.h"
#include "pool/exhaustion.h"
#include "pool/pool.h"
#include "pool/screen.h"
#include "spill/spill.h"

static bool is_stream_ordered(const struct entry *entry) {
    return entry->function->stream != NO_STREAM;
}

static CUdeviceptr *output_of(const word *args) { return as_pointer(args[0]); }

void record_allocation(const struct call *call, const word *args, size_t bytes) {
    bool has_succeeded = call->result == CUDA_SUCCESS;
    segment->counters.allocations += has_succeeded;
    segment->counters.allocated_bytes += has_succeeded ? bytes : 0;
    segment->counters.allocation_ticks += excess(call->end, call->start);
    call_record(call, APEX_RECORD_ALLOC, has_succeeded ? *output_of(args) : 0, bytes);
}

void record_free(const struct call *call, word address, size_t bytes) {
    segment->counters.frees += call->result == CUDA_SUCCESS;
    segment->counters.allocation_ticks += excess(call->end, call->start);
    call_record(call, APEX_RECORD_FREE, address, bytes);
}

/* Needs the lock. Makes the current context's arena if need be, letting go of it meanwhile. */
static struct arena *arena_for(word id) {
    struct arena *arena = arena_find(id);
    if (likely(arena) || !id)
        return arena;
    unlock();
    arena_create(id);
    lock();
    return arena_find(id);
}

/* Needs the lock. functions.txt explains the signatures. */
static void remember(const struct entry *entry, const word *args, struct block block) {
    char kind = entry->function->signature[0];
    if (!kind) {
        arena_adopt(block);
        return;
    }
    const CUmemAllocationProp *properties = kind == 'h' ? as_pointer(args[2]) : NULL;
    if (properties && properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return;
    size_remember(properties ? BY_HANDLE : BY_ADDRESS, block.address, block.bytes);
    if (block.arena)
        block.arena->allowance = excess(block.arena->allowance, block.bytes);
}

/* After the driver was asked. `block` has the size and the kind of memory. */
static __attribute__((noinline)) int finish_allocation(const struct call *call, const word *args,
                                                       struct block block) {
    if (call->result == CUDA_ERROR_OUT_OF_MEMORY)
        exhaustion_note(block.bytes);
    word id = current_context_id();
    block.context = current_context();
    lock();
    block.arena = arena_for(id);
    if (block.memory == MEMORY_SPILLED)
        spill_settle(block.bytes);
    if (call->result == CUDA_SUCCESS && block.bytes) {
        block.address = *output_of(args);
        remember(call->entry, args, block);
    }
    if (block.arena)
        segment->counters.device_bytes = block.arena->device_bytes;
    segment->counters.pool_misses += call->is_pooled;
    record_allocation(call, args, block.bytes);
    judge_barrier(call);
    pool_unlock_after_miss(block.arena, call->end);
    return call->result;
}

int finish_unpooled_allocation(const struct call *call, const word *args) {
    return finish_allocation(call, args,
                             (struct block){.bytes = args[1], .memory = MEMORY_MANAGED});
}

int on_alloc(struct entry *entry, word *args) {
    struct call call = call_inline(entry, args, ORDER(AFTER_NOTHING));
    return finish_unpooled_allocation(&call, args);
}

/* Needs the lock. True if the pool has answered the call. */
static bool take_from_pool(struct arena *arena, struct call *call, const word *args, size_t bytes) {
    call->is_pooled = arena && bytes && output_of(args) && pool_is_open();
    const struct block *block = call->is_pooled ? arena_take(arena, bytes, call->start) : NULL;
    if (!block)
        return false;
    *output_of(args) = block->address;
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
    if (!may_spill || !spill_is_advised(bytes)) {
        address = compress_suits(bytes) ? compress_allocate(device, bytes) : 0;
        was_asked = !address;
        if (was_asked)
            ask_driver(call, args);
    }
    enum block_memory memory = address ? MEMORY_COMPRESSIBLE : MEMORY_PLAIN;
    if (!address && call->result == CUDA_ERROR_OUT_OF_MEMORY && may_spill &&
        !spill_defers_to_caller(bytes)) {
        address = spill_allocate(bytes);
        memory = address ? MEMORY_SPILLED : MEMORY_PLAIN;
        if (!address && !was_asked)
            ask_driver(call, args);
    }
    if (address) {
        *output_of(args) = address;
        call->result = CUDA_SUCCESS;
    }
    if (call->result == CUDA_SUCCESS)
        spill_forget_refusals();
    call->end = ticks_now();
    return memory;
}

/* Called with the lock, which it releases. */
static __attribute__((noinline)) int allocate_anew(const struct arena *arena, struct call *call,
                                                   const word *args) {
    struct block block = {.bytes = args[1]};
    bool is_special = (compress_suits(block.bytes) || !has_stepped_aside(APEX_SPILL)) && arena &&
                      block.bytes && output_of(args) && arenas_are_usable() && !PEEK(failure_error);
    CUdevice device = arena ? arena->device : 0;
    unlock();
    gate_obey_switch();
    if (is_special)
        block.memory = allocate_specially(call, args, device);
    else
        ask_driver(call, args);
    return finish_allocation(call, args, block);
}

FLATTEN int on_plain_alloc(struct entry *entry, word *args) {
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
int on_alloc_pitch(struct entry *entry, word *args) {
    enum { ARG_PITCH = 1, ARG_WIDTH, ARG_HEIGHT, ARG_ELEMENT };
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
    size_t row = call.result || !pitch ? args[ARG_WIDTH] : *pitch;
    lock();
    if (!call.result && arena && arena->id == id && arena->pitches.count < MAX_PITCHES)
        map_put(&arena->pitches, rows, row);
    unlock();
    return finish_allocation(&call, args, (struct block){.bytes = row * args[ARG_HEIGHT]});
}

/* A free waits for the contexts that can reach the memory. Stream-ordered memory has none. */
static struct order order_of_free(const struct entry *entry, const word *args, CUcontext owner,
                                  bool is_known) {
    if (is_stream_ordered(entry))
        return ORDER(AFTER_STREAM, stream_of(entry, args));
    if (!args[0] || (is_known && !owner))
        return ORDER(AFTER_NOTHING);
    return contexts_have_peers() ? ORDER(AFTER_EVERYTHING) : ORDER(AFTER_CONTEXT, owner);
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
        arena_doom(block);
    }
    if (arenas_use_begins()) {
        unlock();
        call->result = driver.cuCtxPushCurrent_v2(freed.context);
        if (call->result == CUDA_SUCCESS) {
            call->result = arena_release_doomed(freed.arena);
            driver.cuCtxPopCurrent_v2(NULL);
        }
        lock();
        arenas_use_ends();
    }
    call->end = ticks_now();
    record_free(call, freed.address, freed.bytes);
    judge_barrier(call);
    pool_unlock_and_tidy(NULL, call->end);
    return call->result;
}

__attribute__((noinline)) int free_really(struct call *begun, word *args, word id) {
    CUdeviceptr address = args[0];
    struct block *block = block_at(address), freed = {0};
    if (block && block->state == BLOCK_LIVE) {
        if (block->memory == MEMORY_COMPRESSIBLE || block->memory == MEMORY_SPILLED)
            return free_own_memory(block, begun);
        /* Forgotten before the call, as another thread may be given the address during it. */
        freed = *block;
        block_remove(block);
    }
    size_t bytes = freed.bytes ? freed.bytes : size_forget(BY_ADDRESS, address);
    unlock();
    union screened_copy unused;
    if (!bytes)
        screen_arguments(begun->entry, args, &unused);
    struct call call = state_change_begin(begun->entry, args,
                                          order_of_free(begun->entry, args, freed.context, bytes));
    call.start = begun->start;
    call.is_pooled = begun->is_pooled;
    if (call.result != CUDA_SUCCESS && freed.bytes)
        arena_adopt(freed);
    else if (call.result != CUDA_SUCCESS && bytes)
        size_remember(BY_ADDRESS, address, bytes);
    range_forget(address);
    record_free(&call, address, bytes);
    state_change_end(&call);
    if (id && blocks_hidden() && freed.bytes && call.result == CUDA_SUCCESS) {
        lock();
        pool_unlock_and_tidy(arena_find(id), call.end);
    }
    return call.result;
}

FLATTEN int on_plain_free(struct entry *entry, word *args) {
    struct call call = {.entry = entry, .start = ticks_now()};
    word id = current_context_id();
    lock();
    struct block *block = block_at(args[0]);
    if (!block || !pool_may_hold(block, id))
        return free_really(&call, args, id);
    struct arena *arena = block->arena;
    size_t bytes = block->bytes;
    enum pool_answer answer = pool_offer(block, &call);
    call.is_pooled = answer != POOL_NOT_ASKED;
    if (answer != POOL_KEPT)
        return free_really(&call, args, id);
    record_free(&call, args[0], bytes);
    if (call.drained)
        judge_barrier(&call);
    pool_unlock_and_tidy(arena, larger(call.start, call.end));
    return CUDA_SUCCESS;
}

int on_release(struct entry *entry, word *args) {
    lock();
    size_t bytes = size_forget(BY_HANDLE, args[0]);
    unlock();
    /* Memory that queued work can use is mapped, and a mapping keeps it. */
    struct call call = state_change_begin(entry, args, ORDER(AFTER_NOTHING));
    record_free(&call, args[0], bytes);
    return state_change_end(&call);
}

static int unmap(struct entry *entry, const word *args, struct order order) {
    struct call call = state_change_begin(entry, args, order);
    ranges_forget();
    return state_change_end(&call);
}

int on_unmap(struct entry *entry, word *args) { return unmap(entry, args, ORDER(AFTER_CONTEXT)); }
int on_trim(struct entry *entry, word *args) { return unmap(entry, args, ORDER(AFTER_NOTHING)); }
