/* Which launches must stay in order. Python plans with this, and the shim checks with it.
 * cffi parses this file too, so it holds plain declarations only. */
#ifndef APEX_HAZARDS_H
#define APEX_HAZARDS_H

#include <stdint.h>

#define APEX_MAX_TASKS 4096
#define APEX_MAX_SPANS 65536
#define APEX_MAX_EDGES 32768

/* Why a task is ordered against every other. */
enum apex_barrier {
    APEX_BARRIER_NONE,
    APEX_BARRIER_BY_ANALYSIS,
    APEX_BARRIER_NO_CODE,
    APEX_BARRIER_NO_BUFFER,
    APEX_BARRIER_OTHER_MEMORY,
    APEX_BARRIER_MIXED_POINTER,
    APEX_BARRIER_UNUSUAL_NODE
};

enum apex_hazard {
    APEX_READ_AFTER_WRITE = 1,
    APEX_WRITE_AFTER_READ = 2,
    APEX_WRITE_AFTER_WRITE = 4,
    APEX_AT_BARRIER = 8
};

enum apex_use { APEX_READS = 1, APEX_WRITES = 2 };

struct apex_span {
    uint64_t start;
    uint64_t end;
    uint64_t use;
};

/* A kernel, memset or copy. */
struct apex_task {
    uint32_t first_span;
    uint32_t span_count;
    uint32_t subject; /* its name in the segment */
    uint32_t barrier;
};

/* Lists of these are sorted by `later`, which is above `earlier`. */
struct apex_edge {
    uint32_t earlier;
    uint32_t later;
};

struct apex_work {
    struct apex_task *tasks;
    struct apex_span *spans;
    struct apex_edge *order; /* what the program asked for */
    uint32_t task_count;
    uint32_t span_count;
    uint32_t order_count;
};

enum apex_fit {
    APEX_UNSAFE, /* or malformed */
    APEX_SAFE,   /* with edges that this work does not need */
    APEX_EXACT
};

/* Bits of enum apex_hazard. For work that apex_plan() accepts. */
unsigned apex_hazards(const struct apex_work *work, uint32_t earlier, uint32_t later);
/* Writes the fewest edges that keep every hazard in the program's order, at most APEX_MAX_EDGES.
 * Returns their count, or -1 for work that is malformed or needs more. */
int apex_plan(const struct apex_work *work, struct apex_edge *edges);
/* Safe on any edges. A plan lists a task's edges nearest first, so none twice, and orders nothing
 * that the program left unordered. */
enum apex_fit apex_check_plan(const struct apex_work *work, const struct apex_edge *edges,
                              uint32_t count);

#endif
