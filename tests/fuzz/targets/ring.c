/* Reads a ring whose writer runs, lies or cuts the file short between any two of the reader's
 * system calls. From an honest writer, each record comes whole and once, or is counted as lost. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "input.h"
#include "shared.h"

enum { READ, DROPPED, REFUSED };

static uint64_t written, file_bytes;
static bool is_honest;

static void disturb(void) {
    uint64_t choice = below(64);
    if (choice == 63)
        written = any(), is_honest = false;
    else if (choice == 62)
        file_bytes = below(sizeof(struct apex_segment));
    else if (choice > 58)
        written += APEX_RING_RECORDS - 8 + below(16);
    else
        written += below(64);
}

/* The newest record that has been in a slot. The one being written is already there. */
static uint64_t number_in(uint64_t slot) { return written - (written - slot) % APEX_RING_RECORDS; }

/* Stands in for the file. */
ssize_t __wrap_pread(int file, void *target, size_t bytes, off_t offset) {
    disturb();
    assert(offset >= 0 && offset + bytes <= sizeof(struct apex_segment));
    if (offset + bytes > file_bytes)
        return (uint64_t)offset < file_bytes ? (ssize_t)(file_bytes - offset) : 0;
    if (offset == offsetof(struct apex_segment, records_written)) {
        memcpy(target, &written, bytes);
        return bytes;
    }
    uint64_t slot = (offset - offsetof(struct apex_segment, ring)) / sizeof(struct apex_record);
    for (struct apex_record *record = target; (char *)record < (char *)target + bytes; record++) {
        assert(slot < APEX_RING_RECORDS);
        record->time = number_in(slot++);
    }
    return bytes;
}

static void run_target(void) {
    uint64_t cursor = 0, dropped = 0, delivered = 0;
    written = 0, file_bytes = sizeof(struct apex_segment), is_honest = true;
    while (input < input_end) {
        size_t capacity = one_in(4) ? below(APEX_RING_RECORDS + 2) : below(256);
        struct apex_record *records = malloc(capacity * sizeof *records);
        uint64_t before = cursor;
        long count = apex_ring_read(0, &cursor, records, capacity, &dropped);
        assert(count >= -1 && count <= (long)capacity && cursor >= before);
        for (long i = 0; is_honest && i < count; i++)
            assert(records[i].time == cursor - count + i && records[i].time < written);
        if (count < 0)
            file_bytes = sizeof(struct apex_segment), reached[REFUSED]++;
        else
            delivered += count;
        assert(delivered + dropped == cursor);
        free(records);
    }
    reached[READ] += is_honest && delivered;
    reached[DROPPED] += is_honest && dropped;
}
