#include "features/memory/arenas.h"

#include <stdlib.h>

#include "base/lock.h"
#include "base/options.h"
#include "base/time.h"
#include "record/segment.h"
#include "record/status.h"
#include "state/contexts.h"
#include "state/driver.h"
#include "state/mappings.h"

/* The pool holds blocks only while this many times its cap is free. */
enum { ROOM_IN_CAPS = 4, MEASURE_EVERY_MICROSECONDS = 250000, ALLOWANCE_SHARE = 8 };

static struct arena *arenas[MAX_ARENAS];
static struct apex_pool_history history;
/* Compressible memory belongs to no context, so it outlives the one that it was made for. */
static struct block *orphans;

static uint64_t chosen_cap = NOT_SET;
static bool ignores_plan;

void arenas_read_settings(void) {
    chosen_cap = setting_number("APEX_POOL_MB", 20);
    ignores_plan = setting_is("APEX_POOL", "always");
}

struct arena *arena_number(size_t index) { return index < MAX_ARENAS ? arenas[index] : NULL; }

struct arena *arena_find(word context_id) {
    for (size_t i = 0; context_id && arena_number(i); i++)
        if (arenas[i]->id == context_id)
            return arenas[i];
    return NULL;
}

static struct arena *vacant_arena(void) {
    for (size_t i = 0; i < MAX_ARENAS; i++) {
        if (!arenas[i])
            arenas[i] = calloc(1, sizeof *arenas[i]);
        if (!arenas[i] || !arenas[i]->id)
            return arenas[i];
    }
    return NULL;
}

static void start_policy(struct arena *arena) {
    static struct apex_pool_plan no_plan;
    apex_pool_init(&arena->cache, &history, ignores_plan ? &no_plan : &segment->plan,
                   (uint32_t)arena->device, arena->device_bytes, ticks_per_second);
    /* Until the room has been measured. */
    arena->cache.cap_alone = arena->measured_until = 0;
    if (!has_stepped_aside(APEX_POOL) && (unsigned)arena->device < APEX_MAX_DEVICES)
        segment->counters.pool_devices |= (uint64_t)1 << arena->device;
}

static COLD void arena_create(word context_id) {
    CUcontext context = current_context();
    CUdevice device = current_device();
    uint64_t device_bytes = device_total_bytes(device);
    if (!device_bytes)
        return;
    lock();
    struct arena *arena = arena_find(context_id);
    if (!arena) {
        /* The handle may have been an earlier context's, whose end APEX did not see. */
        arenas_context_gone(context);
        arena = vacant_arena();
    }
    if (arena && !arena->id) {
        arena->id = context_id;
        arena->context = context;
        arena->device = device;
        arena->device_bytes = device_bytes;
        start_policy(arena);
    }
    unlock();
}

struct arena *arena_for(word context_id) {
    struct arena *arena = arena_find(context_id);
    if (likely(arena) || !context_id)
        return arena;
    unlock();
    arena_create(context_id);
    lock();
    return arena_find(context_id);
}

uint64_t arenas_footprint_on(CUcontext context, CUdevice device) {
    (void)context;
    uint64_t bytes = 0;
    for (size_t i = 0; arena_number(i); i++)
        bytes += arenas[i]->device == device ? arenas[i]->blocks.footprint : 0;
    return bytes;
}

static struct block *held_block(const struct arena *arena, CUdeviceptr address, size_t bytes) {
    struct block *block = block_at(address);
    bool is_held =
        block && block->state == BLOCK_HELD && arena_of(block) == arena && block->bytes == bytes;
    return is_held ? block : NULL;
}

struct block *arena_take(struct arena *arena, size_t bytes, uint64_t now) {
    uint64_t ahead_hits = arena->cache.ahead_hits;
    struct block *block = held_block(arena, apex_pool_take(&arena->cache, bytes, now), bytes);
    if (block)
        block_set_state(block, BLOCK_LIVE);
    if (unlikely(arena->cache.ahead_hits != ahead_hits))
        segment->counters.pool_ahead_hits++;
    return block;
}

bool arena_give(struct block *block, uint64_t now) {
    bool is_wanted = apex_pool_give(&arena_of(block)->cache, block->address, block->bytes, now);
    if (is_wanted)
        block_set_state(block, BLOCK_HELD);
    return is_wanted;
}

bool arena_add_ahead(struct arena *arena, const struct apex_pool_forecast *forecast,
                     CUdeviceptr address) {
    struct block *block = block_add((struct block){.address = address,
                                                   .bytes = forecast->bytes,
                                                   .context = arena->context,
                                                   .cache = &arena->blocks,
                                                   .state = BLOCK_HELD});
    if (!block)
        return false;
    arena->allowance = excess(arena->allowance, forecast->bytes);
    segment->counters.pool_ahead++;
    if (has_stepped_aside(APEX_POOL) ||
        !apex_pool_add_ahead(&arena->cache, forecast, address, ticks_now()))
        arena_mark_for_release(block);
    return true;
}

void arena_mark_for_release(struct block *block) {
    block_set_state(block, BLOCK_TO_RELEASE);
    block->next_to_release = block->cache->to_release;
    block->cache->to_release = block;
}

static void mark_held(struct arena *arena, struct apex_pool_block held) {
    struct block *block = held_block(arena, held.address, held.bytes);
    if (block)
        arena_mark_for_release(block);
}

void arena_mark_surplus(struct arena *arena, uint64_t now) {
    for (struct apex_pool_block held; apex_pool_surplus(&arena->cache, now, &held);)
        mark_held(arena, held);
    blocks_note_peak_held();
}

void arenas_mark_everything(void) {
    for (size_t i = 0; arena_number(i); i++)
        for (struct apex_pool_block held; apex_pool_evict(&arenas[i]->cache, &held);)
            mark_held(arenas[i], held);
}

static int release(const struct block *block) {
    /* Only cuMemFree is known to wait by itself. */
    int waited = block->may_be_in_use ? driver.cuCtxSynchronize() : CUDA_SUCCESS;
    if (waited != CUDA_SUCCESS)
        return waited;
    if (block->memory == MEMORY_COMPRESSIBLE)
        return mapping_remove(block->address, block->bytes);
    if (block->memory == MEMORY_SPILLED)
        return driver.cuMemFreeHost(as_pointer(block->address));
    return driver.cuMemFree_v2(block->address);
}

/* Forgets it first, as another thread may be given its address during the release. */
static bool pop_marked(struct arena *arena, word context_id, struct block *popped) {
    lock();
    struct block *block = arena->id == context_id ? arena->blocks.to_release : NULL;
    while (block && block->may_be_in_use && is_capturing())
        block = block->next_to_release;
    if (block) {
        *popped = *block;
        block_remove(block);
    }
    unlock();
    return block;
}

COLD int arena_release_marked(struct arena *arena) {
    word id = current_context_id();
    int first_error = CUDA_SUCCESS;
    for (struct block block; pop_marked(arena, id, &block);) {
        int error = release(&block);
        first_error = first_error ? first_error : error;
    }
    return first_error;
}

bool arena_needs_measuring(const struct arena *arena, uint64_t now) {
    return now > arena->measured_until || !arena->allowance;
}

static void set_caps(struct arena *arena, uint64_t room, uint64_t now) {
    uint64_t alone = arena->device_bytes / 100 * APEX_POOL_CAP_PERCENT;
    uint64_t unknown = ignores_plan ? alone : smaller(alone, APEX_POOL_CAP_UNKNOWN);
    if (chosen_cap != NOT_SET)
        alone = unknown = chosen_cap;
    uint64_t most = room / ROOM_IN_CAPS;
    arena->cache.cap_unknown = unknown;
    arena->cache.cap_alone = alone <= most ? alone : unknown <= most ? unknown : 0;
    enum apex_reason reason = !alone                    ? APEX_DISABLED
                              : !arena->cache.cap_alone ? APEX_LOW_MEMORY
                                                        : APEX_SHARED_DEVICE;
    feature_report(APEX_POOL, apex_pool_cap(&arena->cache, now) ? APEX_ACTIVE : reason, "");
}

COLD void arena_measure_room(struct arena *arena) {
    size_t free_bytes = 0, total = 0;
    if (driver.cuMemGetInfo_v2(&free_bytes, &total) != CUDA_SUCCESS)
        free_bytes = 0;
    uint64_t now = ticks_now();
    lock();
    set_caps(arena, free_bytes + arena->blocks.footprint, now);
    arena->allowance = free_bytes / ALLOWANCE_SHARE + 1;
    arena->measured_until = now + ticks_in_microseconds(MEASURE_EVERY_MICROSECONDS);
    unlock();
}

int arena_record_event(struct arena *arena, CUevent *event) {
    lock();
    CUcontext context = arena->context;
    *event = arena->event;
    unlock();
    if (!*event) {
        int error = driver.cuEventCreate(event, CU_EVENT_DISABLE_TIMING);
        if (error)
            return error;
        lock();
        arena->event = *event;
        unlock();
    }
    return driver.cuCtxRecordEvent(context, *event);
}

static bool goes_with(struct block *block, void *context) {
    if (block->context != context)
        return false;
    struct block *orphan = block->memory == MEMORY_COMPRESSIBLE ? malloc(sizeof *orphan) : NULL;
    if (orphan) {
        *orphan = *block;
        orphan->next_to_release = orphans;
        orphans = orphan;
    }
    return true;
}

void arenas_context_gone(CUcontext context) {
    blocks_visit(goes_with, context);
    for (size_t i = 0; arena_number(i); i++) {
        struct arena *arena = arenas[i];
        if (!arena->id || arena->context != context)
            continue;
        for (struct apex_pool_block held; apex_pool_evict(&arena->cache, &held);)
            continue;
        map_clear(&arena->pitches);
        arena->id = 0;
        arena->blocks.to_release = NULL;
        arena->event = NULL;
    }
}

void arenas_release_orphans(void) {
    lock();
    struct block *orphan = orphans;
    orphans = NULL;
    unlock();
    for (struct block *next; orphan; orphan = next) {
        next = orphan->next_to_release;
        mapping_remove(orphan->address, orphan->bytes);
        free(orphan);
    }
}
