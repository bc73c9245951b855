/* Gives the pool back when the driver has run out of memory. */
#pragma once

#include "base/base.h"

bool pool_release_memory(CUdevice device, size_t bytes);
