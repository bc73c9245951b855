/* `spill`: an allocation that does not fit goes to host memory that the GPU can reach.
 * Nothing here may have the lock. */
#pragma once

#include "base/base.h"

void spill_read_settings(void);
/* Whether it would leave the driver too little for kernels and libraries, and can be spilled. */
bool spill_decide_early(size_t bytes);
/* True while the caller should be told that it failed, so that it frees its own cache first. */
bool spill_count_refusal(size_t bytes);
/* After any allocation that succeeded. */
void spill_forget_refusals(void);
/* 0 past the cap, or if the host has no such memory. spill_settle() follows a success. */
CUdeviceptr spill_allocate(size_t bytes);
/* The allocation now has a block, which counts against the cap in its place. */
void spill_settle(size_t bytes);
