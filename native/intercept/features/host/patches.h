/* Keeps a pass over code apart from the program's own changes to it. */
#pragma once

#include "base/base.h"

enum { MAX_CHUNKS = 4096, MAX_COPIES = 128 };

/* A huge page's worth of code. */
struct chunk {
    char *start;
    int state;
};

/* For the one pass under way. Chunks are added, then watched, and may then be claimed. */

/* NULL if there are too many. */
struct chunk *chunks_add(char *start);
/* From now on a chunk whose protection changes cannot be claimed. False if that cannot be known. */
bool chunks_watch(void);
void chunks_clear(void);
/* Until the release, the program's changes to it wait. */
bool chunk_claim(struct chunk *chunk);
void chunk_release(struct chunk *chunk);
/* Before a copy takes its place. False if there are too many. */
bool chunk_note_copy(const struct chunk *chunk);
