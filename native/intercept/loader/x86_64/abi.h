#pragma once

/* The most that UCX overwrites. */
#define PATCHABLE_BYTES 12

#ifndef __ASSEMBLER__
#include <stddef.h>

/* An instruction that call_from() can return through, or NULL. */
static inline const void *find_way_back(const void *code, size_t bytes) {
    enum { RET = 0xc3 };
    for (const unsigned char *at = code; bytes--; at++)
        if (*at == RET)
            return at;
    return NULL;
}
#endif
