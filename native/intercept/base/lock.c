#include "base/lock.h"

#include <sched.h>

#include "base/time.h"

enum { SPIN_ROUNDS = 2000, YIELD_ROUNDS = 20000, NAP_MICROSECONDS = 50 };

struct spinlock state_lock CALLERS_WRITE OWN_LINE;
static word abandoning_owner;

void back_off(unsigned *rounds) {
    if (*rounds >= SPIN_ROUNDS + YIELD_ROUNDS)
        sleep_microseconds(NAP_MICROSECONDS);
    else if (++*rounds > SPIN_ROUNDS)
        sched_yield();
    else
        cpu_relax();
}

COLD void spin_lock_slowly(struct spinlock *spinlock) {
    for (unsigned rounds = 0;; back_off(&rounds)) {
        word owner = PEEK(spinlock->owner);
        /* Acquire: what the abandoning thread did under the lock is visible. */
        if ((!owner || owner == __atomic_load_n(&abandoning_owner, __ATOMIC_ACQUIRE)) &&
            spin_take_from(spinlock, owner))
            return;
    }
}

void locks_abandon(void) {
    word owner = lock_owner();
    self.has_abandoned_locks = true;
    self.holds_lock = false;
    __atomic_store_n(&abandoning_owner, owner, __ATOMIC_RELEASE);
}
