/* The device addresses that a call names. */
#pragma once

#include "loader/entry.h"

enum { MAX_NAMED = 4 };

struct named {
    CUdeviceptr *addresses[MAX_NAMED];
    size_t count;
    bool has_others; /* that APEX does not look at, and that may be any context's */
};

/* Room for the structure that an argument points to, should that need changing. */
union address_room {
    CUDA_MEMCPY2D flat;
    CUDA_MEMCPY3D deep;
};

/* Afterwards, a change to a named address changes the call. */
void find_addresses(const struct entry *entry, word *args, union address_room *copy,
                    struct named *named);
/* Whether the call may copy device memory from or to that of another context than the current one:
 * `peer`, or for NULL any. Must not have the lock. */
bool is_peer_copy(const struct entry *entry, const word *args, CUcontext peer);
