/* The streams that work may be queued for, and how CUDA orders streams. */
#ifndef APEX_STREAMS_H
#define APEX_STREAMS_H

#include "core/call.h"

/* NULL for the legacy stream and CU_STREAM_PER_THREAD for the other default, however named. */
CUstream stream_named(const struct entry *entry, CUstream handle);
CUstream stream_of(const struct entry *entry, const word *args);

/* These need the lock. */

/* APEX_ACTIVE if work for this lane may be queued now. */
enum apex_reason lane_reason(struct lane lane);
/* NULL unless the stream is known. */
CUcontext stream_context(CUstream stream);
/* NULL stands for every context. */
void streams_forget(CUcontext context);

/* These must not have it. */

/* After an operation has succeeded inline on this lane. */
void lane_learn(struct lane lane);
bool stream_is_ordered_after(CUstream stream, struct lane lane);

#endif
