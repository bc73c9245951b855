/* Times a sparse, random sample of launches on the GPU, with a pair of events around each. */
#pragma once

#include "loader/entry.h"

/* call_real(), for any call that may be a launch. Must not have the lock. */
int call_sampled(struct entry *entry, const word *args);
/* For good. */
void gpu_time_stop(void);
