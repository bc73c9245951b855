/* Times a sparse, random sample of launches on the GPU, with a pair of events around each. */
#ifndef APEX_GPU_TIME_H
#define APEX_GPU_TIME_H

#include "loader/entry.h"

/* call_real(), for any call that may be a launch. Must not have the lock. */
int call_sampled(struct entry *entry, const word *args);
/* Counts up to `launches` ahead, stopping short of the next sample. Returns how many. */
unsigned gpu_time_pass_over(unsigned launches);
/* For good. */
void gpu_time_stop(void);

#endif
