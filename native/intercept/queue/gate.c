#include "queue/gate.h"

#include "record/segment.h"

_Static_assert(APEX_REASON_COUNT <= 64, "a reason is a bit of `shut`");

static uint64_t shut; /* bit i: reason i holds. The lowest is the one reported. */
static unsigned closings[APEX_REASON_COUNT];
static enum apex_reason verdict_reason;

static uint64_t bit(enum apex_reason reason) { return (uint64_t)(reason != APEX_ACTIVE) << reason; }

static bool is_switched_off(void) { return PEEK(segment->switch_off) == APEX_SWITCH_OFF; }

enum apex_reason gate_reason(void) {
    uint64_t reasons = PEEK(shut);
    if (reasons)
        return (enum apex_reason)__builtin_ctzll(reasons);
    return unlikely(is_switched_off()) ? APEX_SWITCHED_OFF : APEX_ACTIVE;
}

bool gate_is_shut_by_verdict(void) { return verdict_reason && !(shut & ~bit(verdict_reason)); }

void gate_close(enum apex_reason reason) {
    closings[reason]++;
    POKE(shut, shut | bit(reason));
}

void gate_open(enum apex_reason reason) {
    if (--closings[reason] == 0)
        POKE(shut, shut & ~bit(reason));
}

void gate_set_verdict(enum apex_reason verdict) {
    POKE(shut, (shut & ~bit(verdict_reason)) | bit(verdict));
    verdict_reason = verdict;
    features_report_verdict(verdict);
}

void gate_obey_switch(void) {
    static bool has_obeyed;
    if (unlikely(is_switched_off()) && !__atomic_exchange_n(&has_obeyed, true, __ATOMIC_RELAXED))
        step_aside(APEX_SUBMIT, APEX_SWITCHED_OFF, "");
}

enum apex_reason gate_reason_for(struct target target) {
    enum apex_reason reason = gate_reason();
    if (unlikely(reason) || likely(stream_is_known(target)))
        return reason;
    return target.stream == CU_STREAM_PER_THREAD ? APEX_PER_THREAD_STREAM : APEX_FIRST_USE;
}
