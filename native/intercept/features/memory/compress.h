/* `compress`: large allocations in the GPU's compressible memory. */
#pragma once

#include "loader/entry.h"

bool compress_suits(size_t bytes);

/* These must not have the lock. */

/* 0 if the driver has no such memory to give. */
CUdeviceptr compress_allocate(CUdevice device, size_t bytes);
/* Does not wait for the GPU. */
int compress_release(CUdeviceptr address, size_t bytes);
handler *compress_wrap(const struct function *function);
