#include "state/activity.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/time.h"

enum { CALLER_PATIENCE_MICROSECONDS = 300, LEAVING_MICROSECONDS = 200 };
enum { STORE_DRAIN_MICROSECONDS = 2000 };

struct activity activity OWN_LINE;

static struct {
    unsigned depth;
} OWN_LINE slots[APEX_MAX_THREADS];
static unsigned slow_calls;
static struct spinlock holder_lock;
static __thread bool is_holder;

/* Context ids count up from 1, so none is an address. */
static word own_token(void) { return (word)&self | (word)1 << 63; }

void activity_begin_wait(void) {
    /* A full fence: work whose note this overwrites is seen by the drain and the wait. */
    __atomic_exchange_n(&activity.quiet, own_token(), __ATOMIC_SEQ_CST);
}

void activity_end_wait(word context_id) {
    word token = own_token();
    __atomic_compare_exchange_n(&activity.quiet, &token, context_id, false, __ATOMIC_SEQ_CST,
                                __ATOMIC_RELAXED);
}

static bool end_waiting(__typeof__(activity.admission) next) {
    __typeof__(next) expected = CALLS_ASKED_TO_WAIT;
    return __atomic_compare_exchange_n(&activity.admission, &expected, next, false,
                                       __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

COLD void activity_await_admission(void) {
    uint64_t deadline = ticks_now() + ticks_in_microseconds(CALLER_PATIENCE_MICROSECONDS);
    unsigned rounds = 0;
    /* The holder may itself be waiting, in the driver, for what this thread is about to do. */
    while (!is_holder && __atomic_load_n(&activity.admission, __ATOMIC_SEQ_CST) &&
           !(ticks_now() > deadline && end_waiting(CALLS_ADMITTED)))
        back_off(&rounds);
}

void activity_enter_slowly(void) {
    __atomic_fetch_add(&slow_calls, 1, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&activity.admission, __ATOMIC_SEQ_CST))
        activity_await_admission();
}

void activity_leave_slowly(void) { __atomic_fetch_sub(&slow_calls, 1, __ATOMIC_RELEASE); }

unsigned *activity_depth_of_slot(unsigned slot) { return &slots[slot].depth; }

static void fence_every_thread(void) {
    int saved_errno = errno;
    /* Where the kernel refuses, time does the same: no store stays in a core's buffer that long. */
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0)
        sleep_microseconds(STORE_DRAIN_MICROSECONDS);
    errno = saved_errno;
}

/* It takes milliseconds, so it is done before any call is made to wait. */
static void register_for_fences(void) {
    static bool is_registered;
    int saved_errno = errno;
    if (!is_registered)
        syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
    is_registered = true;
    errno = saved_errno;
}

static bool is_another_thread_calling(void) {
    for (size_t i = 0; i < COUNT_OF(slots); i++)
        if (&slots[i].depth != self.depth && __atomic_load_n(&slots[i].depth, __ATOMIC_ACQUIRE))
            return true;
    return __atomic_load_n(&slow_calls, __ATOMIC_SEQ_CST);
}

bool activity_ask_calls_to_wait(void) {
    if (!spin_try_lock(&holder_lock))
        return false;
    is_holder = true;
    register_for_fences();
    __atomic_store_n(&activity.admission, CALLS_ASKED_TO_WAIT, __ATOMIC_SEQ_CST);
    fence_every_thread();
    uint64_t deadline = ticks_now() + ticks_in_microseconds(LEAVING_MICROSECONDS);
    while (is_another_thread_calling()) {
        if (ticks_now() > deadline) {
            activity_admit_calls();
            return false;
        }
        cpu_relax();
    }
    return true;
}

bool activity_calls_are_waiting(void) { return PEEK(activity.admission) == CALLS_ASKED_TO_WAIT; }

bool activity_hold_calls_off(void) { return end_waiting(CALLS_HELD_OFF); }

void activity_admit_calls(void) {
    __atomic_store_n(&activity.admission, CALLS_ADMITTED, __ATOMIC_RELEASE);
    is_holder = false;
    spin_unlock(&holder_lock);
}
