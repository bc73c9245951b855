/* The process's one queue of deferred operations. It holds one stream's work at a time.
 * A position is a count of bytes ever queued; an operation's position is where it ends. */
#pragma once

#include "state/streams.h"

enum { QUEUE_BYTES = 256 << 10, MAX_OPERATION_BYTES = QUEUE_BYTES / 4 };
/* How long the submitter may be in one call before other threads stop waiting for it. */
enum { STUCK_MICROSECONDS = 1000 };

struct operation {
    int (*run)(struct operation *);
    struct entry *entry;
    CUcontext context;
    uint64_t time;
    word batch_key; /* equal for launches that can take each other's place in a graph; else 0 */
    uint32_t bytes;
};

/* These need the lock. Nothing may come between a reservation and its commit. */

/* NULL, with *reason set, if the call has to drain the queue and run inline instead. */
void *queue_reserve(struct target target, size_t bytes, enum apex_reason *reason);
/* Returns the operation's position. */
uint64_t queue_commit(struct operation *operation, struct entry *entry,
                      int (*run)(struct operation *), uint64_t time);
/* Queues the call as it stands. With no `target`, it only changes state. Returns its position, or
 * 0.
 */
uint64_t queue_call(struct entry *entry, const word *args, const struct target *target);
struct target queue_target(void);
uint64_t queue_last_library_call(void);
bool queue_has_stream_work(void);
/* Takes back an operation that was reserved and is not yet committed, if there is one. */
void queue_undo_reservation(void);

/* These must not have it. */

void queue_wait(uint64_t position);
/* Gives up, and returns false, once one operation has been at the head for that long. */
bool queue_wait_unless_stuck(uint64_t position, uint64_t microseconds);
/* Leaves what is queued where it is, for good. */
void queue_abandon(void);
/* The same from inside an operation, which may or may not have run. Its context fails. */
void queue_abandon_submitting(void);

/* With or without. */
/* Starts taking back the cache line that the submitter polls. */
void queue_expect_commit(void);
uint64_t queue_tail(void);
bool queue_is_pending(uint64_t position);

/* For the submit thread. */

/* The context that a thread has made current for queued operations. */
struct borrowed_context {
    CUcontext context;
    uint64_t generation;
    bool is_pushed;
};

/* Runs operations up to `position`. False if another thread is doing that. */
bool queue_submit(uint64_t position, struct borrowed_context *borrowed);
uint64_t queue_head(void);
/* One with no `run` only fills the end of the ring. */
struct operation *queue_operation_at(uint64_t position);
void queue_sleep_until_work(void);

/* Totals for payoff.c, in ticks. */
struct queue_costs {
    uint64_t working, blocked, waiting, wake_ups;
};
struct queue_costs queue_costs(void);
