#pragma once

#include "state/kernels.h"

/* Needs the lock. The newest queued change that a launch with that much dynamic shared memory must
 * come after. With no family, it is of any kernel. */
uint64_t attributes_last_change(const struct family *family, int64_t shared_bytes);
