/* `batch`: submits a backlog of launches that repeats a known sequence as one graph. */
#ifndef APEX_BATCH_H
#define APEX_BATCH_H

#include "core/queue.h"

struct batch {
    uint64_t end;   /* the position after it */
    uint32_t count; /* 0 if nothing was submitted */
};

/* From whichever thread is submitting, with the context current. Submits the launches from `head`
 * on, or nothing. */
struct batch batch_submit(uint64_t head, uint64_t tail);
/* Destroys a context's graphs, or for NULL all, but for one that is being launched. False if there
 * were none anywhere. */
bool batch_drop_graphs(CUcontext context);
/* A graph's launches run one after another, so it must not pass to a stream's successor. */
void batch_note_stream_destroyed(void);

#endif
