/* A launch's arguments: what decides whether it is valid, and how to keep a copy. */
#ifndef APEX_LAUNCH_H
#define APEX_LAUNCH_H

#include "driver/kernels.h"

struct launch {
    CUfunction function;
    CUlaunchConfig config;
    void **parameters, **extra;
};

struct shape {
    word key; /* 0 if the launch must never be queued */
    size_t stored_bytes;
};

/* Launches with equal keys are all valid, or all invalid. The kernel's parameters are known. */
struct shape launch_shape(const struct launch *launch, const struct kernel *kernel,
                          CUcontext context);
/* Makes `copy` point only into `storage`, which has the shape's stored_bytes. */
void launch_copy(struct launch *copy, char *storage, const struct launch *launch,
                 const struct parameters *parameters);

#endif
