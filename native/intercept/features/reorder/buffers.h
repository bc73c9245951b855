/* The bounds of the program's buffers, now and when a queued launch was made. */
#pragma once

#include "base/base.h"

/* Only plain device memory counts as an allocation. Tensors lie inside allocations. */
enum buffer_kind { ALLOCATIONS, TENSORS, BUFFER_KINDS };

struct extent {
    word start, end; /* `end` is 0 for none */
};

/* In place of a queue position. */
#define NOW UINT64_MAX

void buffer_add(enum buffer_kind kind, struct extent extent);
void buffer_remove(enum buffer_kind kind, word address);
void buffers_forget(void);
bool has_tensors(void);
bool holds_tensors(struct extent allocation);
/* What held the address when the operation at `position` was queued. */
struct extent buffer_at(enum buffer_kind kind, word address, uint64_t position);
