/* Readers never map a segment: its owner could cut it short, and kill them with SIGBUS. */
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "shared.h"

/* The slot after the newest record may be half written, so it is never read. */
enum { READABLE = APEX_RING_RECORDS - 1 };
enum { WRITTEN = offsetof(struct apex_segment, records_written) };
/* Far more than a process can write, so a larger count is damage rather than loss. */
static const uint64_t PLAUSIBLE_RECORDS = (uint64_t)1 << 48;

static uint64_t overwritten(uint64_t cursor, uint64_t written) {
    return written > cursor && written - cursor > READABLE ? written - cursor - READABLE : 0;
}

static bool read_whole(int file, void *target, size_t bytes, size_t offset) {
    return !bytes || pread(file, target, bytes, (off_t)offset) == (ssize_t)bytes;
}

struct bounds {
    uint64_t low, high;
};

/* The kernel need not copy a word in one piece, so one reading could be torn by a carry. */
static bool read_count(int file, size_t offset, struct bounds *count) {
    uint64_t first, second;
    if (!read_whole(file, &first, sizeof first, offset) ||
        !read_whole(file, &second, sizeof second, offset))
        return false;
    *count = first < second ? (struct bounds){first, second} : (struct bounds){second, first};
    /* Pairs with the writer's release: entries below this count are whole. */
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return true;
}

long apex_count_names(int file) {
    struct bounds names;
    if (!read_count(file, offsetof(struct apex_segment, name_count), &names))
        return -1;
    return names.low < APEX_MAX_NAMES ? (long)names.low : APEX_MAX_NAMES;
}

static bool read_slots(int file, struct apex_record *records, size_t start, size_t count) {
    return read_whole(file, records, count * sizeof *records,
                      offsetof(struct apex_segment, ring) + start * sizeof *records);
}

long apex_ring_read(int file, uint64_t *cursor, struct apex_record *records, size_t capacity,
                    uint64_t *dropped) {
    struct bounds written;
    if (!read_count(file, WRITTEN, &written))
        return -1;
    if (written.low <= *cursor || written.low > PLAUSIBLE_RECORDS)
        return 0;
    uint64_t first = *cursor + overwritten(*cursor, written.low);
    size_t count = written.low - first < capacity ? written.low - first : capacity;
    size_t start = first % APEX_RING_RECORDS;
    size_t before_wrap = count < APEX_RING_RECORDS - start ? count : APEX_RING_RECORDS - start;
    if (!read_slots(file, records, start, before_wrap) ||
        !read_slots(file, records + before_wrap, 0, count - before_wrap))
        return -1;

    /* Keeps the copy ahead of the second look, which finds what was overwritten meanwhile. */
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    if (!read_count(file, WRITTEN, &written))
        return -1;
    uint64_t torn = overwritten(first, written.high);
    if (torn > count)
        torn = count;
    if (torn)
        memmove(records, records + torn, (count - torn) * sizeof *records);
    *dropped += first - *cursor + torn;
    *cursor = first + count;
    return (long)(count - torn);
}
