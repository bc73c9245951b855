/* Times a graph in the program's order and with a plan's edges, in turns, and keeps the faster. */
#pragma once

#include "features/reorder/work.h"

enum { COMPARED_LAUNCHES = 16 };

struct comparison {
    enum { PLAN_IS_BEING_TIMED, PLAN_IS_FASTER, PLAN_IS_SLOWER } outcome;
    unsigned started, collected;
    bool is_timing;
    struct timed_launch {
        CUevent before, after;
        uint64_t call_ticks;
    } launches[COMPARED_LAUNCHES];
    uint64_t best_nanoseconds[2]; /* in order, and branched */
};

/* Whether this launch is to use the plan. Follow the launch with comparison_after(). */
bool comparison_before(struct comparison *comparison, const struct plan *plan, CUstream stream);
void comparison_after(struct comparison *comparison, CUstream stream);
void comparison_free(struct comparison *comparison);
