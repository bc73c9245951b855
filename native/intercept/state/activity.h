/* Whether the GPU can be running anything, and which threads are inside a call. The callers' side
 * is plain loads and stores: whoever asks pays for the fences. */
#pragma once

#include "base/thread.h"

extern struct activity {
    word quiet; /* the id of a context that is known to have no work, or a waiter's token, or 0 */
    /* Every call reads this and many write `quiet`, so they lie apart. */
    enum { CALLS_ADMITTED, CALLS_ASKED_TO_WAIT, CALLS_HELD_OFF } admission OWN_LINE;
} activity;

/* After every call that may have started or queued GPU work. */
static inline void activity_note_work(void) {
    /* Release: a waiter whose token comes later also sees the work. */
    __atomic_store_n(&activity.quiet, 0, __ATOMIC_RELEASE);
}

static inline bool activity_is_quiet(word context_id) {
    /* Acquire: the wait that left the context quiet has ended. */
    return __atomic_load_n(&activity.quiet, __ATOMIC_ACQUIRE) == context_id;
}

/* Around a drain and a successful wait for all of a context's work. */
void activity_begin_wait(void);
void activity_end_wait(word context_id);

void activity_await_admission(void);

/* For a thread that has a slot. Returns what activity_leave() needs. */
static inline unsigned activity_enter(void) {
    unsigned depth = PEEK(*self.depth);
    POKE(*self.depth, depth + 1);
    /* The membarrier in activity_ask_calls_to_wait() makes this a full fence when it matters. */
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (unlikely(__atomic_load_n(&activity.admission, __ATOMIC_ACQUIRE)))
        activity_await_admission();
    return depth;
}

static inline void activity_leave(unsigned depth) {
    /* Release: a thread that sees this one outside sees what its call did. */
    __atomic_store_n(self.depth, depth, __ATOMIC_RELEASE);
}

/* The same for any thread. */
void activity_enter_slowly(void);
void activity_leave_slowly(void);
/* The counter for `self.depth`. */
unsigned *activity_depth_of_slot(unsigned slot);

/* True if no other thread is in a call. New ones then wait a moment, and go ahead after all unless
 * activity_hold_calls_off() comes first. Must not have the lock. */
bool activity_ask_calls_to_wait(void);
bool activity_calls_are_waiting(void);
/* False if a call has gone ahead. */
bool activity_hold_calls_off(void);
/* Follows every activity_ask_calls_to_wait() that returned true. */
void activity_admit_calls(void);
