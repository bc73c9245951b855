/* Moves memory that is in use onto huge pages, with its contents and addresses unchanged. */
#pragma once

#include "base/base.h"

enum {
    HUGE_PAGE_BYTES = 2 << 20,
    SMALL_PAGE_BYTES = 4096,
    SMALL_PAGES = HUGE_PAGE_BYTES / SMALL_PAGE_BYTES
};

/* Watches which code runs for a moment, and copies the busiest. Returns the bytes copied. */
uint64_t pages_promote_code(uint64_t budget);
/* Returns the bytes of heap now known to be on huge pages. */
uint64_t pages_promote_heap(void);

/* What is behind the small pages of one huge page's addresses. */
struct residency {
    unsigned from_file, anonymous, unshared;
};
/* Returns a descriptor for pages_residency(), or -1. */
int pages_open_map(void);
bool pages_residency(int map, uintptr_t start, struct residency *residency);
struct mapping {
    uintptr_t start, end;
    const char *rest; /* the start of its line in /proc/self/maps, from the permissions on */
};
bool mapping_is_anonymous(const struct mapping *mapping);
void pages_visit_mappings(void (*visit)(const struct mapping *, void *), void *data);
/* Asks the kernel to make one huge page of these addresses now. */
bool pages_collapse(void *start);
