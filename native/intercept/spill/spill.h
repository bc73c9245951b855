/* `spill`: an allocation that does not fit goes to host memory that the GPU can reach.
 * Nothing here may have the lock. */
#ifndef APEX_SPILL_H
#define APEX_SPILL_H

#include "base.h"

/* Whether it would leave the driver too little for kernels and libraries, and can be spilled. */
bool spill_is_advised(size_t bytes);
/* True while the caller should be told that it failed, so that it frees its own cache first. */
bool spill_defers_to_caller(size_t bytes);
/* After any allocation that succeeded. */
void spill_forget_refusals(void);
/* 0 past the cap, or if the host has no such memory. spill_settle() follows a success. */
CUdeviceptr spill_allocate(size_t bytes);
/* Needs the lock. The allocation now has a block, which counts against the cap in its place. */
void spill_settle(size_t bytes);

#endif
