#include "core/lock.h"

#include <sched.h>

#include "core/time.h"

enum { SPIN_ROUNDS = 2000, YIELD_ROUNDS = 20000, NAP_MICROSECONDS = 50 };

struct spinlock state_lock CALLERS_WRITE OWN_LINE;

void back_off(unsigned *rounds) {
    if (*rounds >= SPIN_ROUNDS + YIELD_ROUNDS)
        sleep_microseconds(NAP_MICROSECONDS);
    else if (++*rounds > SPIN_ROUNDS)
        sched_yield();
    else
        cpu_relax();
}

COLD void spin_lock_slowly(struct spinlock *spinlock) {
    unsigned rounds = 0;
    while (PEEK(spinlock->is_taken) || !spin_try_lock(spinlock))
        back_off(&rounds);
}
