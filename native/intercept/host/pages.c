#include "host/pages.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Linux 6.1. Older headers lack it, and older kernels refuse it. */
enum { ADVICE_COLLAPSE = 25 };
/* Bits of a /proc/self/pagemap entry. */
enum { PAGE_UNSHARED = 56, PAGE_FROM_FILE = 61, PAGE_SWAPPED = 62, PAGE_PRESENT = 63 };

int pages_open_map(void) {
    return getpagesize() == SMALL_PAGE_BYTES ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC)
                                             : -1;
}

bool pages_residency(int map, uintptr_t start, struct residency *residency) {
    uint64_t pages[SMALL_PAGES];
    off_t offset = (off_t)(start / SMALL_PAGE_BYTES * sizeof *pages);
    if (pread(map, pages, sizeof pages, offset) != sizeof pages)
        return false;
    *residency = (struct residency){0};
    for (size_t i = 0; i < COUNT_OF(pages); i++) {
        bool is_present = pages[i] >> PAGE_PRESENT & 1, is_file = pages[i] >> PAGE_FROM_FILE & 1;
        residency->from_file += is_present && is_file;
        residency->anonymous += !is_file && (is_present || pages[i] >> PAGE_SWAPPED & 1);
        residency->unshared += is_present && !is_file && pages[i] >> PAGE_UNSHARED & 1;
    }
    return true;
}

bool pages_collapse(void *start) { return madvise(start, HUGE_PAGE_BYTES, ADVICE_COLLAPSE) == 0; }

void pages_visit_mappings(void (*visit)(const struct mapping *, void *), void *data) {
    FILE *mappings = fopen("/proc/self/maps", "re");
    if (!mappings)
        return;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, mappings) > 0) {
        char *rest = line;
        uintptr_t start = strtoull(rest, &rest, 16), end = strtoull(rest + 1, &rest, 16);
        visit(&(struct mapping){start, end, rest + 1}, data);
    }
    free(line);
    (void)fclose(mappings);
}
