/* The parts of allocating and freeing that several handlers share. */
#pragma once

#include "queue/payoff.h"
#include "state/blocks.h"

/* Of cuMemAllocPitch. */
enum { ARG_PITCH = 1, ARG_WIDTH, ARG_HEIGHT, ARG_ELEMENT };

/* These need the lock. */
void record_allocation(const struct call *call, const word *args, size_t bytes);
void record_free(const struct call *call, word address, size_t bytes);
/* It also releases the lock. */
int free_in_driver(const struct call *begun, word *args);

/* These must not have it. */

/* After the driver was asked. `block` has the size, the kind of memory and any cache. */
int finish_allocation(const struct call *call, const word *args, struct block block);
/* The same for memory that no cache can hold. */
int finish_unpooled_allocation(const struct call *call, const word *args);
size_t pitched_bytes(const struct call *call, const word *args);
