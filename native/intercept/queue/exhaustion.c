#include "queue/exhaustion.h"

#include "base/lock.h"
#include "base/time.h"
#include "queue/gpu_time.h"
#include "record/segment.h"
#include "state/blocks.h"
#include "state/contexts.h"
#include "state/driver.h"

/* In microseconds. The waits double, and come to two seconds. */
enum { FIRST_RETRY_WAIT = 1000, LAST_RETRY_WAIT = 1024000 };

COLD bool exhaustion_relieve(void) { return features_release_memory(current_device(), 0); }

static bool is_allocation(const struct entry *entry) {
    return entry->kind == CLASS_alloc || entry->kind == CLASS_ordered_alloc ||
           entry->kind == CLASS_plain_alloc || entry->kind == CLASS_alloc_pitch;
}

static bool is_repeatable(const struct entry *entry) {
    return entry->function->traits & TRAIT_REPEATABLE;
}

COLD int exhaustion_retry(struct entry *entry, const word *args) {
    /* A failure on a stream may have spoiled its capture. */
    bool is_harmless = is_capturing() ? is_allocation(entry) && entry->function->stream == NO_STREAM
                                      : is_repeatable(entry);
    /* Any other call may name another device than the current one. */
    bool is_plain = entry->kind == CLASS_plain_alloc;
    bool has_room = is_harmless && features_release_memory(is_plain ? current_device() : NO_DEVICE,
                                                           is_plain ? args[1] : 0);
    int result = has_room ? call_real(entry, args) : CUDA_ERROR_OUT_OF_MEMORY;
    /* A feature may yet serve an allocation, which notes its own size if not. */
    if (result == CUDA_ERROR_OUT_OF_MEMORY && !is_allocation(entry))
        exhaustion_note(0);
    return result;
}

static COLD int retry_queued(struct entry *entry, const word *args) {
    int result = CUDA_ERROR_OUT_OF_MEMORY;
    if (!is_repeatable(entry) || self.holds_lock)
        return result;
    /* From now on such errors reach the program, which may have memory of its own to free. */
    step_aside(APEX_SUBMIT, APEX_LOW_MEMORY, entry->function->name);
    exhaustion_relieve();
    result = call_real(entry, args);
    /* A library can do without an allocation. Other work is lost unless memory turns up. */
    for (unsigned wait = FIRST_RETRY_WAIT;
         result == CUDA_ERROR_OUT_OF_MEMORY && !is_allocation(entry) && wait <= LAST_RETRY_WAIT;
         wait *= 2) {
        sleep_microseconds(wait);
        result = call_real(entry, args);
    }
    return result;
}

int call_queued(struct entry *entry, const word *args) {
    int result = call_sampled(entry, args);
    if (unlikely(result == CUDA_ERROR_OUT_OF_MEMORY) && !entry->is_library)
        return retry_queued(entry, args);
    return result;
}

COLD void exhaustion_note(size_t requested_bytes) {
    size_t free_bytes = 0, total = 0;
    if (driver.cuMemGetInfo_v2 && current_context())
        driver.cuMemGetInfo_v2(&free_bytes, &total);
    struct apex_counters *counters = &segment->counters;
    lock();
    counters->oom_ticks = ticks_now();
    counters->oom_requested_bytes = requested_bytes;
    counters->oom_live_bytes = blocks_live_bytes();
    counters->oom_free_bytes = free_bytes;
    counters->oom_tensor_bytes = PEEK(counters->tensor_bytes);
    counters->oom_count++;
    unlock();
}
