/* A graph gives its kernels the same %gridid at every launch. So a kernel is batched only if
 * nothing in its module reads that. */
#pragma once

#include "state/images.h"

struct note *grid_id_check_begin(struct image_bytes image);
/* APEX_ACTIVE if the kernel may be batched. Takes the next step toward knowing, and never waits. */
enum apex_reason grid_id_check_advance(void *kernel);
