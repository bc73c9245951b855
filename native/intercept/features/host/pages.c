#include "features/host/pages.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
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

bool mapping_is_anonymous(const struct mapping *mapping) {
    static const char NO_FILE[] = "p 00000000 00:00 0 ";
    return strncmp(mapping->rest + strlen("rwx"), NO_FILE, sizeof NO_FILE - 1) == 0;
}

static void visit_line(char *line, void (*visit)(const struct mapping *, void *), void *data) {
    uintptr_t start = strtoull(line, &line, 16), end = strtoull(line + 1, &line, 16);
    visit(&(struct mapping){start, end, line + 1}, data);
}

/* Allocates nothing and is no cancellation point, as an allocator's madvise can come here. */
void pages_visit_mappings(void (*visit)(const struct mapping *, void *), void *data) {
    char block[1024], line[128];
    size_t length = 0;
    long file = syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    for (long count; (count = syscall(SYS_read, file, block, sizeof block)) > 0;) {
        for (const char *at = block; at < block + count; at++) {
            if (*at == '\n') {
                line[length] = 0;
                visit_line(line, visit, data);
                length = 0;
            } else if (length < sizeof line - 1) {
                line[length++] = *at;
            }
        }
    }
    syscall(SYS_close, file);
}
