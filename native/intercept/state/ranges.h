/* Device memory that memsets and copies are known to accept. */
#pragma once

#include "base/base.h"

struct access {
    CUcontext context;
    CUdeviceptr start;
    size_t bytes;
    bool writes;
};

/* These need the lock. */
bool range_allows(struct access access);
void range_forget(CUdeviceptr address);
void ranges_forget(void);

/* After the access has succeeded inline. Must not have the lock. */
void range_learn(struct access access);
