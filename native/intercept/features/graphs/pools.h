/* The memory of the agent's graphs, which the program gets if it runs out. */
#pragma once

#include "base/base.h"

/* Must not have the lock. */
bool pools_take_back(CUdevice device, size_t bytes);
/* Needs it. */
uint64_t pools_bytes_on(CUcontext context, CUdevice device);
