/* A launch's arguments: what decides whether it is valid, and how to keep a copy. */
#pragma once

#include "queue/queue.h"
#include "state/kernels.h"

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

struct queued_launch {
    struct operation operation;
    CUstream stream;
    uint32_t value_bytes; /* the parameters' values lie together, from the first one on */
    bool is_function;
    struct launch_copy copy;
    char storage[];
};

/* cuLaunchKernel; without `extra`, cuLaunchCooperativeKernel. */
static inline struct launch launch_read_plain(const word *args, bool has_extra) {
    return (struct launch){.function = as_pointer(args[0]),
                           .config = {.gridDimX = (unsigned)args[1],
                                      .gridDimY = (unsigned)args[2],
                                      .gridDimZ = (unsigned)args[3],
                                      .blockDimX = (unsigned)args[4],
                                      .blockDimY = (unsigned)args[5],
                                      .blockDimZ = (unsigned)args[6],
                                      .sharedMemBytes = (unsigned)args[7],
                                      .hStream = as_pointer(args[8])},
                           .parameters = as_pointer(args[PLAIN_PARAMETERS]),
                           .extra = has_extra ? as_pointer(args[PLAIN_PARAMETERS + 1]) : NULL};
}

static inline struct launch launch_read_extended(const word *args) {
    return (struct launch){as_pointer(args[1]), *(const CUlaunchConfig *)as_pointer(args[0]),
                           as_pointer(args[EXTENDED_PARAMETERS]),
                           as_pointer(args[EXTENDED_PARAMETERS + 1])};
}

static inline struct launch launch_read(const struct entry *entry, const word *args) {
    return entry->kind == CLASS_launch_ex ? launch_read_extended(args)
                                          : launch_read_plain(args, true);
}

/* How much of the value's union counts, or -1 if launches with it must run inline. */
int launch_attribute_bytes(const CUlaunchAttribute *attribute);
/* Finds the buffer and its size, in either order. NULL for any other list. */
const void *launch_packed_buffer(void *const *extra, size_t *size);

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
