/* Collapses heap that is already resident. It leaves alone what is sparse, which would grow, and
 * what is shared with a forked worker, which would be copied. */
#include <string.h>
#include <unistd.h>

#include "features/host/pages.h"
#include "record/status.h"

enum { MIN_RESIDENT_PAGES = SMALL_PAGES - SMALL_PAGES / 16 };
/* A larger mapping is data rather than an allocator's heap. */
static const uint64_t MAX_HEAP_BYTES = 1ULL << 30;

struct progress {
    int map;
    uint64_t collapsed;
};

static bool is_heap(const struct mapping *mapping) {
    return strncmp(mapping->rest, "rw-", 3) == 0 && mapping_is_anonymous(mapping) &&
           !strstr(mapping->rest, "[stack") &&
           (mapping->end - mapping->start <= MAX_HEAP_BYTES || strstr(mapping->rest, "[heap]"));
}

static void collapse_mapping(const struct mapping *mapping, void *data) {
    struct progress *progress = data;
    if (!is_heap(mapping) || has_stepped_aside(APEX_HOST))
        return;
    for (uintptr_t start = round_up(mapping->start, HUGE_PAGE_BYTES);
         start + HUGE_PAGE_BYTES <= mapping->end && progress->collapsed < MAX_HEAP_BYTES;
         start += HUGE_PAGE_BYTES) {
        struct residency residency;
        if (pages_residency(progress->map, start, &residency) &&
            residency.unshared >= MIN_RESIDENT_PAGES && residency.unshared == residency.anonymous &&
            pages_collapse(as_pointer(start)))
            progress->collapsed += HUGE_PAGE_BYTES;
    }
}

uint64_t pages_promote_heap(void) {
    struct progress progress = {pages_open_map(), 0};
    if (progress.map >= 0) {
        pages_visit_mappings(collapse_mapping, &progress);
        close(progress.map);
    }
    return progress.collapsed;
}
