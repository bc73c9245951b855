/* Decides, again and again, whether deferring pays. While calls run inline it works out what a
 * queue would have saved; while they are queued it measures what the queue does save. */
#ifndef APEX_JUDGE_H
#define APEX_JUDGE_H

#include "loader/entry.h"

struct call;

void judge_start(void);

/* These need the lock. */

void judge_deferred(uint64_t now);
/* A call of a kind that can be queued ran inline. */
void judge_inline(const struct call *call, CUstream stream);
/* A call that drains the queue. */
void judge_barrier(const struct call *call);
/* A barrier that spends its time waiting for the GPU. */
void judge_wait(const struct call *call);
/* Whether so many inline launches may go unjudged: the first ones, or all once it is done. */
bool judge_can_miss(unsigned launches);
/* Releases the lock, and then judges if it is time to. */
void judge_unlock(uint64_t now);

/* False once there is nothing left to decide. */
bool judge_is_sitting(void);

/* The part of a call's time that is work. The rest is waiting in the driver's full queue. */
uint64_t judge_work_in(const struct entry *entry, uint64_t ticks);

#endif
