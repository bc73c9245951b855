/* Looks at the device addresses that a call names, before the driver does. */
#ifndef APEX_SCREEN_H
#define APEX_SCREEN_H

#include "loader/entry.h"

/* Room for the structure that an argument points to, should that need changing. */
union screened_copy {
    CUDA_MEMCPY2D flat;
    CUDA_MEMCPY3D deep;
};

/* An address inside a block that the program has freed becomes one that never was valid, so the
 * driver itself gives the error. A block that the call shows to the outside is marked as exposed.
 * Must not have the lock. */
void screen_arguments(const struct entry *entry, word *args, union screened_copy *copy);
/* Whether the call may copy device memory from or to that of another context than the current one:
 * `peer`, or for NULL any. Must not have the lock. */
bool screen_finds_peer_copy(const struct entry *entry, const word *args, CUcontext peer);

#endif
