/* Running a call on the caller's own thread, in order with the queue. */
#ifndef APEX_CALL_H
#define APEX_CALL_H

#include "core/judge.h"
#include "core/queue.h"

/* What CUDA orders a call after. Every call drains the queue, but one that is not ordered after
 * the queue's stream stops waiting once the submitter is stuck. */
struct order {
    enum { AFTER_EVERYTHING, AFTER_STREAM, AFTER_CONTEXT, AFTER_NOTHING, WITHOUT_DRAIN } scope;
    void *handle;      /* the stream or context; a NULL context is the current one */
    uint64_t position; /* an operation that it depends on whatever its scope */
};

#define ORDER(...) ((struct order){.scope = __VA_ARGS__})

struct call {
    struct entry *entry;
    int result;
    bool passed_queue; /* it left work queued behind a stuck submitter */
    bool is_pooled;    /* an event of the pool's history */
    uint64_t start, drained, end;
};

/* Shows in the segment which call this thread is in. Returns the one that it was in. */
uint32_t call_enter(struct entry *entry, uint64_t now);
void call_leave(uint32_t outer_call);

/* Returns false if it left work in the queue. */
bool drain_for(struct order order);
struct call call_inline(struct entry *entry, const word *args, struct order order);
/* The same, leaving `end` at 0. */
struct call call_untimed(struct entry *entry, const word *args, struct order order);
/* The same for a call that needs no record. */
int call_barrier(struct entry *entry, const word *args, struct order order);

/* For whichever thread is submitting: runs a queued call, or one that a queued call makes. */
int call_queued(struct entry *entry, const word *args);

/* After a driver call has returned `error`. Returns what the program gets. */
int call_failed(struct entry *entry, const word *args, int error);

/* Needs the lock. */
void call_record(const struct call *call, enum apex_record_kind kind, word object, word amount);

#endif
