/* What APEX keeps for each thread. */
#pragma once

#include "base/base.h"

struct entry;

/* Is told of the driver calls that a library call makes. */
struct call_watcher {
    void (*note_call)(const struct entry *entry, const word *args);
    /* With the lock. */
    void (*note_launch)(void *kernel, const struct apex_record *record);
};

struct thread {
    struct apex_thread *slot;     /* NULL until the thread's first call */
    unsigned *depth;              /* of the calls that it is in; NULL without a slot of its own */
    uint64_t last_queued;         /* queue position of its newest operation */
    uint64_t launch_window;       /* the last of the payoff's windows in which it launched */
    struct call_watcher *watcher; /* set while it runs a library call to see what that does */
    int tid, launches_until_timed;
    uint16_t slot_index;
    bool holds_lock, has_abandoned_locks;
    bool is_submitting; /* inside a queued operation */
};

extern __thread struct thread self;

/* A thread has a depth only in a running process. */
static inline bool thread_takes_fast_paths(void) {
    return self.depth && !self.watcher && !self.holds_lock && !self.is_submitting;
}
