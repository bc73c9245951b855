/* Times a graph in the program's order and with a plan's edges, in turns, and keeps the faster. */
#ifndef APEX_TRIAL_H
#define APEX_TRIAL_H

#include "reorder/work.h"

enum { TRIAL_LAUNCHES = 16 };

struct trial {
    enum { TRIAL_RUNNING, TRIAL_KEPT, TRIAL_LOST } outcome;
    unsigned started, collected;
    bool is_timing;
    struct timing {
        CUevent before, after;
        uint64_t call_ticks;
    } timings[TRIAL_LAUNCHES];
    uint64_t best_nanoseconds[2]; /* in order, and branched */
};

/* Whether this launch is to use the plan. Follow the launch with trial_after(). */
bool trial_before(struct trial *trial, const struct plan *plan, CUstream stream);
void trial_after(struct trial *trial, CUstream stream);
void trial_free(struct trial *trial);

#endif
