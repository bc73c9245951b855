#include "record/trace.h"

#include <string.h>

#include "base/map.h"
#include "base/thread.h"
#include "record/segment.h"

enum { MAX_NAME_LENGTH = 4096, PREFETCH_RECORDS = 8 };

static uint64_t records_written CALLERS_WRITE;
static uint64_t readers_awake_until CALLERS_WRITE;
static uint32_t name_count = 1, name_bytes_used;
static struct map names_by_hash;

void trace_record(struct apex_record record) {
    record.thread = self.slot_index;
    /* A reader that sees any of this record also sees the count that disowned its slot. */
    __atomic_thread_fence(__ATOMIC_RELEASE);
    segment->ring[records_written % APEX_RING_RECORDS] = record;
    /* A reader that sees the count sees the whole record. */
    __atomic_store_n(&segment->records_written, ++records_written, __ATOMIC_RELEASE);
    prefetch_for_write(&segment->ring[(records_written + PREFETCH_RECORDS) % APEX_RING_RECORDS]);
    if (unlikely(record.time > readers_awake_until))
        readers_awake_until = segment_wake_readers(record.time);
}

void trace_launch(struct apex_record record, enum apex_reason reason) {
    record.kind = APEX_RECORD_LAUNCH;
    segment->counters.launches++;
    segment->names[record.subject].launches++;
    if (reason == APEX_ACTIVE) {
        record.flags = APEX_FLAG_DEFERRED;
        segment->counters.launches_deferred++;
    } else {
        segment->counters.inline_launches[reason]++;
    }
    trace_record(record);
}

COLD uint32_t trace_name(const char *name) {
    size_t length = strlen(name);
    word hash = hash_bytes(0, name, length);
    uint32_t index = (uint32_t)map_get(&names_by_hash, hash);
    length = smaller(length, MAX_NAME_LENGTH);
    if (index || name_count == APEX_MAX_NAMES || length > APEX_NAME_BYTES - name_bytes_used ||
        !map_put(&names_by_hash, hash, name_count))
        return index;
    memcpy(segment->name_bytes + name_bytes_used, name, length);
    segment->names[name_count] = (struct apex_name){name_bytes_used, (uint32_t)length, 0};
    name_bytes_used += (uint32_t)length;
    /* A reader that sees the count sees the name. */
    __atomic_store_n(&segment->name_count, ++name_count, __ATOMIC_RELEASE);
    return name_count - 1;
}
