/* `compress`: large allocations in the GPU's compressible memory. */
#ifndef APEX_COMPRESS_H
#define APEX_COMPRESS_H

#include "base.h"

bool compress_suits(size_t bytes);

/* These must not have the lock. */

/* 0 if the driver has no such memory to give. */
CUdeviceptr compress_allocate(CUdevice device, size_t bytes);
/* Does not wait for the GPU. */
int compress_release(CUdeviceptr address, size_t bytes);
/* What enabling peer access does by itself for plain memory. */
void compress_open_to_current_device(CUcontext owner);

#endif
