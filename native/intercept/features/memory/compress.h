/* `compress`: large allocations in the GPU's compressible memory. */
#pragma once

#include "loader/entry.h"

bool compress_suits(size_t bytes);

/* 0 if the driver has no such memory to give. Must not have the lock. */
CUdeviceptr compress_allocate(CUdevice device, size_t bytes);
handler *compress_wrap(const struct function *function);
