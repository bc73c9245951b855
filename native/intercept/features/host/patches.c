#include "features/host/patches.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/life.h"
#include "base/lock.h"
#include "base/time.h"
#include "features/host/pages.h"
#include "loader/libc.h"

enum { UNCHANGED, CLAIMED, CHANGED };
enum { PATIENCE_MICROSECONDS = 20000 };
/* Linux 5.18. Older headers lack it. */
enum { ADVICE_DISCARD_LOCKED = 24 };

static struct chunk chunks[MAX_CHUNKS];
static size_t chunk_count, watched_count;
static unsigned changes_under_way;
static uintptr_t copies[MAX_COPIES];
static size_t copy_count;

static bool overlaps(uintptr_t chunk, const void *start, size_t bytes) {
    return chunk - (uintptr_t)start < bytes || (uintptr_t)start - chunk < HUGE_PAGE_BYTES;
}

struct chunk *chunks_add(char *start) {
    if (chunk_count == MAX_CHUNKS)
        return NULL;
    POKE(chunks[chunk_count].start, start);
    POKE(chunks[chunk_count].state, UNCHANGED);
    return &chunks[chunk_count++];
}

bool chunks_watch(void) {
    /* With the fence in change_begins(), a change either sees the chunks or is waited for here. */
    __atomic_store_n(&watched_count, chunk_count, __ATOMIC_SEQ_CST);
    uint64_t deadline = ticks_now() + ticks_in_microseconds(PATIENCE_MICROSECONDS);
    for (unsigned rounds = 0; __atomic_load_n(&changes_under_way, __ATOMIC_SEQ_CST);
         back_off(&rounds))
        if (ticks_now() > deadline)
            return false;
    return true;
}

void chunks_clear(void) { POKE(watched_count, chunk_count = 0); }

/* Returns the state that it found. Acquire: a claim that has ended is complete. */
static int leave_unchanged_for(struct chunk *chunk, int state) {
    int found = UNCHANGED;
    __atomic_compare_exchange_n(&chunk->state, &found, state, false, __ATOMIC_ACQUIRE,
                                __ATOMIC_ACQUIRE);
    return found;
}

bool chunk_claim(struct chunk *chunk) { return leave_unchanged_for(chunk, CLAIMED) == UNCHANGED; }

void chunk_release(struct chunk *chunk) {
    __atomic_store_n(&chunk->state, UNCHANGED, __ATOMIC_RELEASE);
}

bool chunk_note_copy(const struct chunk *chunk) {
    if (copy_count == MAX_COPIES)
        return false;
    copies[copy_count] = (uintptr_t)chunk->start;
    __atomic_store_n(&copy_count, copy_count + 1, __ATOMIC_RELEASE);
    return true;
}

/* Takes no lock, as signal handlers and allocators make these calls. */
static void change_begins(const void *start, size_t bytes) {
    __atomic_fetch_add(&changes_under_way, 1, __ATOMIC_SEQ_CST);
    size_t count = __atomic_load_n(&watched_count, __ATOMIC_SEQ_CST);
    for (size_t i = 0; i < count && !process_is_forked(); i++)
        for (unsigned rounds = 0; overlaps((uintptr_t)PEEK(chunks[i].start), start, bytes) &&
                                  leave_unchanged_for(&chunks[i], CHANGED) == CLAIMED;)
            back_off(&rounds);
}

static int change_ends(int result) {
    __atomic_fetch_sub(&changes_under_way, 1, __ATOMIC_SEQ_CST);
    return result;
}

USED_BY_STUBS int patches_mprotect(void *start, size_t bytes, int protection) {
    change_begins(start, bytes);
    return change_ends(LIBC(mprotect)(start, bytes, protection));
}

USED_BY_STUBS int patches_pkey_mprotect(void *start, size_t bytes, int protection, int key) {
    change_begins(start, bytes);
    return change_ends(LIBC(pkey_mprotect)(start, bytes, protection, key));
}

static bool overlaps_a_copy(const void *start, size_t bytes) {
    for (size_t i = __atomic_load_n(&copy_count, __ATOMIC_ACQUIRE); i--;)
        if (overlaps(copies[i], start, bytes))
            return true;
    return false;
}

struct discarding {
    uintptr_t next, end;
    int advice, result;
};

static void discard_until(struct discarding *discarding, uintptr_t end) {
    if (end > discarding->next && discarding->result == 0)
        discarding->result =
            LIBC(madvise)(as_pointer(discarding->next), end - discarding->next, discarding->advice);
    discarding->next = larger(discarding->next, end);
}

/* A copy's library may have been closed, and its addresses given to other memory. */
static void pass_over_copy(const struct mapping *mapping, void *data) {
    struct discarding *discarding = data;
    if (mapping->rest[2] != 'x' || !mapping_is_anonymous(mapping) ||
        !overlaps_a_copy(as_pointer(mapping->start), mapping->end - mapping->start))
        return;
    discard_until(discarding, smaller(mapping->start, discarding->end));
    discarding->next = larger(discarding->next, mapping->end);
}

/* Code that is discarded comes back from its file, but a copy would come back as zeros. */
USED_BY_STUBS int patches_madvise(void *start, size_t bytes, int advice) {
    if (advice != MADV_DONTNEED && advice != ADVICE_DISCARD_LOCKED)
        return LIBC(madvise)(start, bytes, advice);
    change_begins(start, bytes);
    if (likely(!overlaps_a_copy(start, bytes)) || (uintptr_t)start % SMALL_PAGE_BYTES)
        return change_ends(LIBC(madvise)(start, bytes, advice));
    struct discarding discarding = {(uintptr_t)start, (uintptr_t)start + bytes, advice, 0};
    pages_visit_mappings(pass_over_copy, &discarding);
    discard_until(&discarding, discarding.end);
    return change_ends(discarding.result);
}
