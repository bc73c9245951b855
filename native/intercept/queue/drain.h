/* Waiting for the queued work that a call must come after. */
#pragma once

#include "base/base.h"

/* What CUDA orders a call after. Every call drains the queue, but one that is not ordered after
 * the queue's stream stops waiting once the submitter is stuck. */
struct order {
    enum { AFTER_EVERYTHING, AFTER_STREAM, AFTER_CONTEXT, AFTER_NOTHING, WITHOUT_DRAIN } scope;
    void *handle;      /* the stream or context; a NULL context is the current one */
    uint64_t position; /* an operation that it depends on whatever its scope */
};

#define ORDER(...) ((struct order){.scope = __VA_ARGS__})

/* Returns false if it left work in the queue. Must not have the lock. */
bool drain_for(struct order order);
