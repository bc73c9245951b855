/* The agent's graphs. A replay counts as the kernels that it holds, so that the job's steps
 * look as they did, and it is queued like a launch. */
#pragma once

#include "loader/entry.h"

/* These need the lock, and are about the capture that is under way. */

void replays_note_capture(void);
void replays_note_kernel(uint32_t subject);
/* Something that is no kernel, copy or fill, and that the queue may have to keep in order. */
void replays_note_other(void);
void replays_note_graph(CUgraph graph);

/* These must not have it. */

bool is_replay(word executable);
handler replay_launch, replay_instantiate, replay_destroy;
