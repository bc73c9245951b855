/* Spin locks. None is held across a call that can wait for the GPU or for the loader. */
#pragma once

#include "base/thread.h"

struct spinlock {
    word owner; /* 0 while it is free */
};

/* Spins at first, then yields, then sleeps. `rounds` starts at 0. */
void back_off(unsigned *rounds);
void spin_lock_slowly(struct spinlock *spinlock);
/* Lets any thread take the locks that this one holds now. */
void locks_abandon(void);

static inline word lock_owner(void) { return (word)&self + self.has_abandoned_locks; }

static inline bool spin_take_from(struct spinlock *spinlock, word owner) {
    return __atomic_compare_exchange_n(&spinlock->owner, &owner, lock_owner(), false,
                                       __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

static inline bool spin_try_lock(struct spinlock *spinlock) { return spin_take_from(spinlock, 0); }

static inline void spin_lock(struct spinlock *spinlock) {
    if (unlikely(!spin_try_lock(spinlock)))
        spin_lock_slowly(spinlock);
}

static inline void spin_unlock(struct spinlock *spinlock) {
    __atomic_store_n(&spinlock->owner, 0, __ATOMIC_RELEASE);
}

static inline bool spin_is_mine(const struct spinlock *spinlock) {
    return PEEK(spinlock->owner) == lock_owner();
}

/* "The lock": guards the queue's tail, the segment and all that APEX knows of the driver. */
extern struct spinlock state_lock;

static inline void lock(void) {
    self.holds_lock = true;
    /* A signal handler on this thread must see the flag whenever the lock is taken. */
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    spin_lock(&state_lock);
}

static inline void unlock(void) {
    spin_unlock(&state_lock);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    self.holds_lock = false;
}
