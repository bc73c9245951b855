/* What APEX keeps for each thread. */
#ifndef APEX_THREAD_H
#define APEX_THREAD_H

#include "base.h"

struct thread {
    struct entry *light_entry;  /* stubs.S sends its next call to launch_lightly() */
    uint64_t light_tail;        /* where the queue, then empty, ended when that was allowed */
    struct apex_thread *slot;   /* NULL until the thread's first call */
    unsigned *depth;            /* of the calls that it is in; NULL without a slot of its own */
    uint64_t last_queued;       /* queue position of its newest operation */
    uint64_t judged_window;     /* the last of the judge's windows in which it launched */
    struct matmul_trial *trial; /* set while it runs a new matrix call inline */
    int tid, launches_until_timed, light_launches;
    unsigned turns; /* times in a row that it took over launching from a sleeping thread */
    uint16_t slot_index;
    bool holds_lock, has_abandoned_locks;
    bool is_submitting; /* inside a queued operation */
};

extern __thread struct thread self __attribute__((tls_model("initial-exec")));

/* A thread has a depth only in a running process. */
static inline bool thread_takes_fast_paths(void) {
    return self.depth && !self.trial && !self.holds_lock && !self.is_submitting;
}

/* Gives the calling thread a slot in the segment until it exits. */
void thread_register(void);
/* Starts a detached thread that takes none of the program's signals. */
bool thread_start(void *(*run)(void *), const char *name);

#endif
