/* Running a call on the caller's own thread, in order with the queue. */
#pragma once

#include "queue/drain.h"
#include "queue/payoff.h"
#include "state/streams.h"

/* Shows in the segment which call this thread is in. Returns the one that it was in. */
uint32_t call_enter(struct entry *entry, uint64_t now);
void call_leave(uint32_t outer_call);

struct call call_inline(struct entry *entry, const word *args, struct order order);
/* The same for a call that needs no record. */
int call_barrier(struct entry *entry, const word *args, struct order order);

/* After a driver call has returned `error`. Returns what the program gets. */
int call_failed(struct entry *entry, const word *args, int error);

/* Needs the lock. */
void call_record(const struct call *call, enum apex_record_kind kind, word object, word amount);

/* After an operation has succeeded inline there, so that the next may be queued. */
void stream_learn(struct target target);
