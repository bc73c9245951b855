#include "core/gate.h"

#include <stdio.h>

#include "core/call.h"
#include "core/lock.h"
#include "core/options.h"
#include "core/queue.h"
#include "core/segment.h"
#include "driver/gpu_time.h"
#include "pool/keeper.h"

_Static_assert(APEX_REASON_COUNT <= 64, "a reason is a bit of `shut`");

static uint64_t shut; /* bit i: reason i holds. The lowest is the one reported. */
static unsigned closings[APEX_REASON_COUNT];
static enum apex_reason judged;
static enum apex_reason stepped_aside[APEX_FEATURE_COUNT];

static uint64_t bit(enum apex_reason reason) { return (uint64_t)(reason != APEX_ACTIVE) << reason; }

static bool is_switched_off(void) { return PEEK(segment->switch_off) == APEX_SWITCH_OFF; }

enum apex_reason gate_reason(void) {
    uint64_t reasons = PEEK(shut);
    if (reasons)
        return (enum apex_reason)__builtin_ctzll(reasons);
    return unlikely(is_switched_off()) ? APEX_SWITCHED_OFF : APEX_ACTIVE;
}

bool gate_is_judged_shut(void) { return judged && !(shut & ~bit(judged)); }

void gate_close(enum apex_reason reason) {
    closings[reason]++;
    POKE(shut, shut | bit(reason));
}

void gate_open(enum apex_reason reason) {
    if (--closings[reason] == 0)
        POKE(shut, shut & ~bit(reason));
}

void feature_report(enum apex_feature feature, enum apex_reason reason, const char *detail) {
    if (stepped_aside[feature])
        return;
    struct apex_feature_state *state = &segment->features[feature];
    state->reason = reason;
    (void)snprintf(state->detail, sizeof state->detail, "%s", detail);
}

void gate_judge(enum apex_reason verdict) {
    POKE(shut, (shut & ~bit(judged)) | bit(verdict));
    judged = verdict;
    feature_report(APEX_SUBMIT, verdict, "");
    feature_report(APEX_BLAS, verdict, "");
    feature_report(APEX_BATCH, verdict, "");
}

static void turn_off(enum apex_feature feature, enum apex_reason reason, const char *detail) {
    if (stepped_aside[feature])
        return;
    feature_report(feature, reason, detail);
    POKE(stepped_aside[feature], reason);
    if (feature == APEX_SUBMIT)
        gate_close(reason);
}

static void turn_off_queue_users(const char *detail) {
    turn_off(APEX_BLAS, stepped_aside[APEX_SUBMIT], detail);
    turn_off(APEX_BATCH, stepped_aside[APEX_SUBMIT], detail);
    turn_off(APEX_REORDER, stepped_aside[APEX_SUBMIT], detail);
}

/* The memory features' share of a reason that was found for `submit`. */
static void turn_off_memory_features(enum apex_reason reason, const char *detail) {
    bool is_for_all = reason == APEX_BYPASSED || reason == APEX_SWITCHED_OFF;
    if (is_for_all || reason == APEX_PROFILER || reason == APEX_DEBUGGER || reason == APEX_FAILED) {
        turn_off(APEX_POOL, reason, detail);
        turn_off(APEX_L2, reason, detail);
    }
    if (is_for_all) {
        turn_off(APEX_COMPRESS, reason, detail);
        turn_off(APEX_SPILL, reason, detail);
    }
}

static bool is_about_memory(enum apex_feature feature) {
    return feature == APEX_POOL || feature == APEX_COMPRESS || feature == APEX_L2 ||
           feature == APEX_SPILL;
}

/* Then another thread's stuck work need not be waited for, and it may be waiting for this one. */
static bool still_orders_calls(enum apex_reason reason) {
    return reason != APEX_BYPASSED && reason != APEX_UNUSUAL_CALL;
}

void step_aside(enum apex_feature feature, enum apex_reason reason, const char *detail) {
    if (feature == APEX_SUBMIT)
        gpu_time_stop();
    lock();
    turn_off(feature, reason, detail);
    if (feature == APEX_SUBMIT) {
        turn_off_queue_users(detail);
        turn_off_memory_features(reason, detail);
    }
    /* These change how the program looks to its observer, or were meant for all of APEX. */
    if (reason == APEX_PROFILER || reason == APEX_DEBUGGER || reason == APEX_SWITCHED_OFF)
        turn_off(APEX_HOST, reason, detail);
    unlock();
    /* Without `batch`, what is queued is merely submitted singly. */
    if (!self.is_submitting && !is_about_memory(feature) && feature != APEX_BATCH)
        drain_for(ORDER(still_orders_calls(reason) ? AFTER_NOTHING : AFTER_EVERYTHING));
    if ((feature == APEX_SUBMIT || feature == APEX_POOL) && has_stepped_aside(APEX_POOL))
        keeper_empty_pool(reason == APEX_BYPASSED || reason == APEX_SHARED_MEMORY ||
                          (feature == APEX_POOL && reason == APEX_NO_RESOURCES));
}

void gate_obey_switch(void) {
    static bool has_obeyed;
    if (unlikely(is_switched_off()) && !__atomic_exchange_n(&has_obeyed, true, __ATOMIC_RELAXED))
        step_aside(APEX_SUBMIT, APEX_SWITCHED_OFF, "");
}

void gate_start(void) {
    lock();
    for (unsigned feature = 0; feature < APEX_FEATURE_COUNT; feature++)
        if (!feature_is_wanted(feature))
            turn_off(feature, options()->features & 1U << feature ? APEX_OBSERVING : APEX_DISABLED,
                     "");
    if (stepped_aside[APEX_SUBMIT])
        turn_off_queue_users("needs submit");
    feature_report(APEX_HOST, APEX_FEW_LAUNCHES, "");
    feature_report(APEX_REORDER, APEX_FEW_LAUNCHES, "");
    feature_report(APEX_L2, APEX_FEW_LAUNCHES, "");
    gate_judge(options()->always_defer ? APEX_ACTIVE : APEX_FEW_LAUNCHES);
    unlock();
}

bool has_stepped_aside(enum apex_feature feature) { return PEEK(stepped_aside[feature]); }
