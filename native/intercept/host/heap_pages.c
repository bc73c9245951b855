/* Collapses heap that is already resident. It leaves alone what is sparse, which would grow, and
 * what is shared with a forked worker, which would be copied. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/gate.h"
#include "host/pages.h"

enum { MIN_RESIDENT_PAGES = SMALL_PAGES - SMALL_PAGES / 16 };
/* A larger mapping is data rather than an allocator's heap. */
static const uint64_t MAX_HEAP_BYTES = 1ULL << 30;

static uint64_t collapse_range(int map, uintptr_t start, uintptr_t end, uint64_t budget) {
    uint64_t collapsed = 0;
    for (start = round_up(start, HUGE_PAGE_BYTES);
         start + HUGE_PAGE_BYTES <= end && collapsed < budget; start += HUGE_PAGE_BYTES) {
        struct residency residency;
        if (pages_residency(map, start, &residency) && residency.unshared >= MIN_RESIDENT_PAGES &&
            residency.unshared == residency.anonymous && pages_collapse(as_pointer(start)))
            collapsed += HUGE_PAGE_BYTES;
    }
    return collapsed;
}

uint64_t pages_promote_heap(void) {
    int map = pages_open_map();
    FILE *mappings = map < 0 ? NULL : fopen("/proc/self/maps", "re");
    uint64_t collapsed = 0;
    char *line = NULL;
    size_t capacity = 0;
    while (mappings && getline(&line, &capacity, mappings) > 0 && !has_stepped_aside(APEX_HOST)) {
        char *rest = line;
        uintptr_t start = strtoull(rest, &rest, 16), end = strtoull(rest + 1, &rest, 16);
        static const char ANONYMOUS[] = " rw-p 00000000 00:00 0 ";
        if (strncmp(rest, ANONYMOUS, sizeof ANONYMOUS - 1) == 0 && !strstr(rest, "[stack") &&
            (end - start <= MAX_HEAP_BYTES || strstr(rest, "[heap]")))
            collapsed += collapse_range(map, start, end, excess(MAX_HEAP_BYTES, collapsed));
    }
    free(line);
    if (mappings)
        (void)fclose(mappings);
    if (map >= 0)
        close(map);
    return collapsed;
}
