#pragma once

/* The most that UCX overwrites and relocates. */
#define PATCHABLE_BYTES 16

/* `ldp x29, x30, [sp], #16 * n`, and where it keeps n. */
#define POP_FRAME 0xa8c07bfd
#define FRAME_SIZE_SHIFT 16
#define FRAME_SIZE_BITS 5
#define AUTIASP 0xd50323bf
#define RET 0xd65f03c0

#ifndef __ASSEMBLER__
#include <stddef.h>
#include <stdint.h>

/* Instructions that call_from() can return through, or NULL. A bare `ret` would jump to itself,
 * so it takes a function's whole ending. Every object's _init has one. */
static inline const void *find_way_back(const void *code, size_t bytes) {
    const uint32_t size_field = ((1U << FRAME_SIZE_BITS) - 1) << FRAME_SIZE_SHIFT;
    const uint32_t *end = (const uint32_t *)code + bytes / sizeof *end;
    for (const uint32_t *at = code; end - at >= 2; at++) {
        if ((*at & ~size_field) != POP_FRAME || !(*at & size_field))
            continue;
        const uint32_t *last = at + 1 + (at[1] == AUTIASP);
        if (last < end && *last == RET)
            return at;
    }
    return NULL;
}
#endif
