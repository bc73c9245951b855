#include "pool/arenas.h"

#include <stdlib.h>

#include "compress/compress.h"
#include "core/gate.h"
#include "core/lock.h"
#include "core/options.h"
#include "core/segment.h"
#include "core/time.h"
#include "driver/captures.h"
#include "driver/driver.h"

/* The pool holds blocks only while this many times its cap is free. */
enum { ROOM_IN_CAPS = 4, MEASURE_EVERY_MICROSECONDS = 250000, ALLOWANCE_SHARE = 8 };
/* A user may be waiting for a kernel that waits for the caller. By then it is inside the driver. */
enum { USER_PATIENCE_MICROSECONDS = 1000000 };

static struct arena *arenas[MAX_ARENAS];
static struct apex_pool_history history;
static unsigned users, pauses;
/* Compressible memory belongs to no context, so it outlives the one that it was made for. */
static struct block *orphans;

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

static void furnish(struct arena *arena) {
    static struct apex_pool_plan no_plan;
    apex_pool_init(&arena->cache, &history,
                   options()->pool_ignores_plan ? &no_plan : &segment->plan,
                   (uint32_t)arena->device, arena->device_bytes, ticks_per_second);
    /* Until the room has been measured. */
    arena->cache.cap_alone = arena->measured_until = 0;
    if (!has_stepped_aside(APEX_POOL) && (unsigned)arena->device < APEX_MAX_DEVICES)
        segment->counters.pool_devices |= (uint64_t)1 << arena->device;
}

COLD struct arena *arena_create(word context_id) {
    CUcontext context = current_context();
    CUdevice device = 0;
    size_t device_bytes = 0;
    if (!context || !driver.cuCtxGetDevice || !driver.cuDeviceTotalMem_v2 ||
        driver.cuCtxGetDevice(&device) || driver.cuDeviceTotalMem_v2(&device_bytes, device))
        return NULL;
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
        furnish(arena);
    }
    unlock();
    return arena;
}

uint64_t arenas_footprint_on(CUdevice device) {
    uint64_t bytes = 0;
    for (size_t i = 0; arena_number(i); i++)
        bytes += arenas[i]->device == device ? arenas[i]->footprint : 0;
    return bytes;
}

static void discard(struct block *block) {
    if (block->state == BLOCK_DOOMED) {
        struct block **link = &block->arena->doomed;
        while (*link != block)
            link = &(*link)->next_doomed;
        *link = block->next_doomed;
    }
    block_remove(block);
}

struct block *arena_adopt(struct block model) {
    /* The driver has given their addresses out again, so they were freed unseen. */
    for (struct block *stale; (stale = block_overlapping(model.address, model.bytes));)
        discard(stale);
    struct block *block = block_add(model);
    if (block && block->arena)
        block->arena->allowance = excess(block->arena->allowance, block->bytes);
    return block;
}

static struct block *held_block(const struct arena *arena, CUdeviceptr address, size_t bytes) {
    struct block *block = block_at(address);
    bool is_held =
        block && block->state == BLOCK_HELD && block->arena == arena && block->bytes == bytes;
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
    bool is_wanted = apex_pool_give(&block->arena->cache, block->address, block->bytes, now);
    if (is_wanted)
        block_set_state(block, BLOCK_HELD);
    return is_wanted;
}

bool arena_stock(struct arena *arena, const struct apex_pool_wish *wish, CUdeviceptr address) {
    struct block *block = arena_adopt((struct block){.address = address,
                                                     .bytes = wish->bytes,
                                                     .context = arena->context,
                                                     .arena = arena,
                                                     .state = BLOCK_HELD});
    if (!block)
        return false;
    segment->counters.pool_ahead++;
    if (has_stepped_aside(APEX_POOL) || !apex_pool_stock(&arena->cache, wish, address, ticks_now()))
        arena_doom(block);
    return true;
}

void arena_doom(struct block *block) {
    block_set_state(block, BLOCK_DOOMED);
    block->next_doomed = block->arena->doomed;
    block->arena->doomed = block;
}

static void doom_held(struct arena *arena, struct apex_pool_block held) {
    struct block *block = held_block(arena, held.address, held.bytes);
    if (block)
        arena_doom(block);
}

void arena_doom_surplus(struct arena *arena, uint64_t now) {
    for (struct apex_pool_block held; apex_pool_surplus(&arena->cache, now, &held);)
        doom_held(arena, held);
    blocks_note_peak_held();
}

void arenas_doom_everything(void) {
    for (size_t i = 0; arena_number(i); i++)
        for (struct apex_pool_block held; apex_pool_evict(&arenas[i]->cache, &held);)
            doom_held(arenas[i], held);
}

static int release(const struct block *block) {
    /* Only cuMemFree is known to wait by itself. */
    int waited = block->may_be_in_use ? driver.cuCtxSynchronize() : CUDA_SUCCESS;
    if (waited != CUDA_SUCCESS)
        return waited;
    if (block->memory == MEMORY_COMPRESSIBLE)
        return compress_release(block->address, block->bytes);
    if (block->memory == MEMORY_SPILLED)
        return driver.cuMemFreeHost(as_pointer(block->address));
    return driver.cuMemFree_v2(block->address);
}

/* Forgets it first, as another thread may be given its address during the release. */
static bool pop_doomed(struct arena *arena, word context_id, struct block *popped) {
    lock();
    struct block *block = arena->id == context_id ? arena->doomed : NULL;
    while (block && block->may_be_in_use && is_capturing())
        block = block->next_doomed;
    if (block) {
        *popped = *block;
        discard(block);
    }
    unlock();
    return block;
}

COLD int arena_release_doomed(struct arena *arena) {
    word id = current_context_id();
    int first_error = CUDA_SUCCESS;
    for (struct block block; pop_doomed(arena, id, &block);) {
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
    uint64_t unknown = options()->pool_ignores_plan ? alone : smaller(alone, APEX_POOL_CAP_UNKNOWN);
    if (options()->pool_bytes != NOT_SET)
        alone = unknown = options()->pool_bytes;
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
    set_caps(arena, free_bytes + arena->footprint, now);
    arena->allowance = free_bytes / ALLOWANCE_SHARE + 1;
    arena->measured_until = now + ticks_in_microseconds(MEASURE_EVERY_MICROSECONDS);
    unlock();
}

int arena_mark_work(struct arena *arena, CUevent *event) {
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
        orphan->next_doomed = orphans;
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
        arena->doomed = NULL;
        arena->event = NULL;
    }
}

bool arenas_are_usable(void) { return !pauses && !is_capturing(); }

bool arenas_use_begins(void) {
    if (!arenas_are_usable())
        return false;
    POKE(users, users + 1);
    return true;
}

/* Release: whoever waited for this user comes after its driver calls. */
void arenas_use_ends(void) { __atomic_store_n(&users, users - 1, __ATOMIC_RELEASE); }

void arenas_await_users(void) {
    uint64_t deadline = ticks_now() + ticks_in_microseconds(USER_PATIENCE_MICROSECONDS);
    for (unsigned rounds = 0; __atomic_load_n(&users, __ATOMIC_ACQUIRE) && ticks_now() < deadline;)
        back_off(&rounds);
}

void arenas_pause(void) {
    lock();
    pauses++;
    unlock();
    arenas_await_users();
}

void arenas_close(void) {
    static bool is_closed;
    if (!__atomic_exchange_n(&is_closed, true, __ATOMIC_RELAXED))
        arenas_pause();
}

void arenas_resume(void) {
    lock();
    pauses--;
    struct block *orphan = orphans;
    orphans = NULL;
    unlock();
    for (struct block *next; orphan; orphan = next) {
        next = orphan->next_doomed;
        compress_release(orphan->address, orphan->bytes);
        free(orphan);
    }
}
