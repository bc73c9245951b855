/* A launch's arguments: what decides whether it is valid, and how to keep a copy. */
#ifndef APEX_LAUNCH_H
#define APEX_LAUNCH_H

#include "driver/kernels.h"
#include "loader/stubs.h"

struct launch {
    CUfunction function;
    CUlaunchConfig config;
    void **parameters, **extra;
};

enum { PLAIN_PARAMETERS = 9, EXTENDED_PARAMETERS = 2, EXTENDED_WORDS = 4 };

struct launch_copy {
    union {
        word args[2 * REGISTER_WORDS];
        struct {
            word extended_args[EXTENDED_WORDS];
            CUlaunchConfig config;
        };
    };
};

struct shape {
    word key; /* 0 if the launch must never be queued */
    size_t stored_bytes;
};

/* Launches with equal keys are all valid, or all invalid. The kernel's parameters are known. */
struct shape launch_shape(const struct launch *launch, const struct kernel *kernel,
                          CUcontext context);
/* Makes `copy` point only into itself and `storage`, which has the shape's stored_bytes.
 * `plain_args` are cuLaunchKernel's arguments, or NULL for cuLaunchKernelEx. */
void launch_copy(struct launch_copy *copy, char *storage, const word *plain_args,
                 const struct launch *launch, const struct parameters *parameters);

#endif
