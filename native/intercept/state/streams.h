/* The streams that work may be queued for, and how CUDA orders streams. */
#pragma once

#include "loader/entry.h"

/* Where work goes. */
struct target {
    CUcontext context;
    CUstream stream;
};

/* NULL for the legacy stream and CU_STREAM_PER_THREAD for the other default, however named. */
CUstream stream_named(const struct entry *entry, CUstream handle);
CUstream stream_of(const struct entry *entry, const word *args);
/* How many ever were. */
uint64_t streams_destroyed(void);

/* These need the lock. */

bool stream_is_known(struct target target);
/* NULL unless the stream is known. */
CUcontext stream_context(CUstream stream);
void stream_forget(CUstream stream);
/* NULL stands for every context. */
void streams_forget(CUcontext context);

/* These must not have it. */

/* Asks the driver about it. */
void stream_remember(struct target target);
bool stream_is_ordered_after(CUstream stream, struct target target);
