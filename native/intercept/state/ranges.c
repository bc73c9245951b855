#include "state/ranges.h"

#include <string.h>

#include "base/lock.h"
#include "state/driver.h"

enum { MAX_RANGES = 4096 };

/* Whole allocations, sorted by address. */
static struct access ranges[MAX_RANGES];
static size_t range_count;
static uint64_t generation;

/* The index of the first range that ends after `address`. */
static size_t first_ending_after(CUdeviceptr address) {
    size_t low = 0, high = range_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (ranges[middle].start + ranges[middle].bytes <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool range_allows(struct access access) {
    size_t index = first_ending_after(access.start);
    if (index == range_count)
        return false;
    const struct access *range = &ranges[index];
    return range->start <= access.start && access.bytes &&
           access.bytes <= range->start + range->bytes - access.start &&
           range->context == access.context && (range->writes || !access.writes);
}

/* Removes the ranges that overlap, and returns where they were. */
static size_t remove_overlapping(CUdeviceptr start, size_t bytes) {
    size_t first = first_ending_after(start), end = first;
    while (end < range_count && ranges[end].start < start + bytes)
        end++;
    memmove(&ranges[first], &ranges[end], (range_count - end) * sizeof *ranges);
    range_count -= end - first;
    return first;
}

void range_forget(CUdeviceptr address) {
    if (range_count)
        remove_overlapping(address, 1);
    generation++;
}

void ranges_forget(void) {
    range_count = 0;
    generation++;
}

void range_learn(struct access access) {
    lock();
    bool is_wanted = !range_allows(access);
    uint64_t before = generation;
    unlock();
    struct access range = access;
    if (!is_wanted || !access.bytes || !driver.cuMemGetAddressRange_v2 ||
        memory_at(access.start) != PLAIN_DEVICE_MEMORY ||
        driver.cuMemGetAddressRange_v2(&range.start, &range.bytes, access.start))
        return;
    lock();
    if (generation == before) {
        if (range_count == MAX_RANGES)
            ranges_forget();
        size_t index = remove_overlapping(range.start, range.bytes);
        memmove(&ranges[index + 1], &ranges[index], (range_count++ - index) * sizeof *ranges);
        ranges[index] = range;
    }
    unlock();
}
