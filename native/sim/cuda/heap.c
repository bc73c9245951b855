#include "heap.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *checked(void *memory) {
    if (memory)
        return memory;
    (void)fputs("simulated driver: out of host memory\n", stderr);
    abort();
}

void *allocate(size_t count, size_t size) { return checked(calloc(count ? count : 1, size)); }

void *duplicate(const void *source, size_t size) {
    return size ? memcpy(allocate(size, 1), source, size) : NULL;
}

void *grow(void *items, size_t count, size_t size) {
    bool full = (count & (count - 1)) == 0;
    return full ? checked(reallocarray(items, count ? 2 * count : 1, size)) : items;
}
