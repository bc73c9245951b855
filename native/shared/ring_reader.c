#include <string.h>

#include "shared.h"

/* The slot after the newest record may be half written, so it is never read. */
enum { READABLE = APEX_RING_RECORDS - 1 };
/* Far more than a process can write, so a larger count is damage rather than loss. */
static const uint64_t PLAUSIBLE_RECORDS = (uint64_t)1 << 48;

static uint64_t overwritten(uint64_t cursor, uint64_t written) {
    return written > cursor && written - cursor > READABLE ? written - cursor - READABLE : 0;
}

size_t apex_ring_read(const struct apex_segment *segment, uint64_t *cursor,
                      struct apex_record *records, size_t capacity, uint64_t *dropped) {
    /* Pairs with the writer's release: records below this count are whole. */
    uint64_t written = __atomic_load_n(&segment->records_written, __ATOMIC_ACQUIRE);
    if (written <= *cursor || written > PLAUSIBLE_RECORDS)
        return 0;
    uint64_t first = *cursor + overwritten(*cursor, written);
    size_t count = written - first < capacity ? written - first : capacity;
    size_t start = first % APEX_RING_RECORDS;
    size_t before_wrap = count < APEX_RING_RECORDS - start ? count : APEX_RING_RECORDS - start;
    memcpy(records, &segment->ring[start], before_wrap * sizeof *records);
    memcpy(records + before_wrap, segment->ring, (count - before_wrap) * sizeof *records);

    /* Keeps the copy ahead of the second look, which finds what was overwritten meanwhile. */
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    uint64_t torn =
        overwritten(first, __atomic_load_n(&segment->records_written, __ATOMIC_RELAXED));
    if (torn > count)
        torn = count;
    if (torn)
        memmove(records, records + torn, (count - torn) * sizeof *records);
    *dropped += first - *cursor + torn;
    *cursor = first + count;
    return count - torn;
}
