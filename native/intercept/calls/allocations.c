/* Device memory coming and going. */
#include "calls/allocations.h"

#include "base/lock.h"
#include "calls/call.h"
#include "calls/contexts.h"
#include "calls/handlers.h"
#include "queue/exhaustion.h"
#include "record/segment.h"
#include "state/contexts.h"
#include "state/driver.h"
#include "state/ranges.h"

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

/* Needs the lock. functions.txt explains the signatures. */
static void remember(const struct entry *entry, const word *args, struct block block) {
    char kind = entry->function->signature[0];
    if (!kind) {
        block_add(block);
        return;
    }
    const CUmemAllocationProp *properties = kind == 'h' ? as_pointer(args[2]) : NULL;
    if (properties && properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return;
    size_remember(properties ? BY_HANDLE : BY_ADDRESS, block.address, block.bytes);
}

__attribute__((noinline)) int finish_allocation(const struct call *call, const word *args,
                                                struct block block) {
    if (call->result == CUDA_ERROR_OUT_OF_MEMORY)
        exhaustion_note(block.bytes);
    block.context = current_context();
    uint64_t device_bytes = device_total_bytes(current_device());
    lock();
    if (call->result == CUDA_SUCCESS && block.bytes) {
        block.address = *output_of(args);
        remember(call->entry, args, block);
    }
    if (device_bytes)
        segment->counters.device_bytes = device_bytes;
    record_allocation(call, args, block.bytes);
    payoff_note_barrier(call);
    unlock();
    features_allocated(call->result == CUDA_SUCCESS ? block.bytes : 0, call->end);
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

int on_plain_alloc(struct entry *entry, word *args) {
    struct call call = call_inline(entry, args, ORDER(AFTER_NOTHING));
    return finish_allocation(&call, args, (struct block){.bytes = args[1]});
}

size_t pitched_bytes(const struct call *call, const word *args) {
    const size_t *pitch = as_pointer(args[ARG_PITCH]);
    return (call->result || !pitch ? args[ARG_WIDTH] : *pitch) * args[ARG_HEIGHT];
}

int on_alloc_pitch(struct entry *entry, word *args) {
    struct call call = call_inline(entry, args, ORDER(AFTER_NOTHING));
    return finish_allocation(&call, args, (struct block){.bytes = pitched_bytes(&call, args)});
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

__attribute__((noinline)) int free_in_driver(const struct call *begun, word *args) {
    CUdeviceptr address = args[0];
    struct block *block = block_at(address), freed = {0};
    /* Forgotten before the call, as another thread may be given the address during it. */
    if (block && block->state == BLOCK_LIVE) {
        freed = *block;
        block_remove(block);
    }
    size_t bytes = freed.bytes ? freed.bytes : size_forget(BY_ADDRESS, address);
    if (!bytes)
        block_hide_address((CUdeviceptr *)&args[0]);
    unlock();
    struct call call = state_change_begin(begun->entry, args,
                                          order_of_free(begun->entry, args, freed.context, bytes));
    call.start = begun->start;
    call.is_pooled = begun->is_pooled;
    if (call.result != CUDA_SUCCESS && freed.bytes)
        block_add(freed);
    else if (call.result != CUDA_SUCCESS && bytes)
        size_remember(BY_ADDRESS, address, bytes);
    range_forget(address);
    record_free(&call, address, bytes);
    return state_change_end(&call);
}

int on_plain_free(struct entry *entry, word *args) {
    struct call call = {.entry = entry, .start = ticks_now()};
    lock();
    return free_in_driver(&call, args);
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

/* The program may plan by this figure, and an allocation that needs APEX's share gets it. */
int on_memory_info(struct entry *entry, word *args) {
    size_t *free_bytes = as_pointer(args[0]);
    int result = on_unordered(entry, args);
    if (result != CUDA_SUCCESS || !free_bytes)
        return result;
    CUcontext context = current_context();
    CUdevice device = current_device();
    lock();
    uint64_t held = features_memory_held(context, device);
    unlock();
    *free_bytes += held;
    return result;
}
