/* Each kernel's name and parameters. Unlike state/kernels.h, it learns during a capture too. */
#pragma once

#include "state/kernels.h"

struct signature {
    const char *name; /* lasts for the process's life */
    word name_hash;
    uint32_t subject;
    int parameter_count; /* -1 if the driver does not say */
    struct parameter_place places[];
};

/* Needs the lock, and may let go of it meanwhile. NULL if the kernel has no name. */
const struct signature *signature_of(void *kernel);
/* Needs the lock. */
void signatures_forget(void);
