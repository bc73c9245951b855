/* Decides, again and again, whether deferring pays. While calls run inline it works out what a
 * queue would have saved; while they are queued it measures what the queue does save. */
#pragma once

#include "loader/entry.h"

/* A call that ran inline. */
struct call {
    struct entry *entry;
    int result;
    bool passed_queue; /* it left work queued behind a stuck submitter */
    bool is_pooled;    /* its record gets APEX_FLAG_POOLED */
    uint64_t start, drained, end;
};

void payoff_start(void);

/* These need the lock. */

void payoff_note_queued(uint64_t now);
/* A call of a kind that can be queued ran inline. */
void payoff_note_inline(const struct call *call, CUstream stream);
/* A call that drains the queue. */
void payoff_note_barrier(const struct call *call);
/* A barrier that spends its time waiting for the GPU. */
void payoff_note_wait(const struct call *call);
/* Releases the lock, and then reviews the verdict if it is time to. */
void payoff_unlock_and_review(uint64_t now);

/* The part of a call's time that is work. The rest is waiting in the driver's full queue. */
uint64_t payoff_work_in(const struct entry *entry, uint64_t ticks);
