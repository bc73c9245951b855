#include "features/host/pin.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include "base/life.h"
#include "base/lock.h"
#include "loader/libc.h"

enum { MAX_SLEEPERS = 8 };

static struct sleeper {
    const void *condition; /* NULL in a free slot */
    pid_t tid;
    bool was_pinned;
} sleepers[MAX_SLEEPERS];

static struct spinlock pin_lock;
static struct sleeper *pinned;
static cpu_set_t own_cpus, one_cpu;
static unsigned affinity_calls;

/* A signal handler may make an affinity call, which takes this lock. */
struct held {
    sigset_t mask;
    int error;
};

static void lock_pin(struct held *held) {
    sigset_t all;
    sigfillset(&all);
    held->error = errno;
    pthread_sigmask(SIG_BLOCK, &all, &held->mask);
    spin_lock(&pin_lock);
}

static void unlock_pin(const struct held *held) {
    spin_unlock(&pin_lock);
    pthread_sigmask(SIG_SETMASK, &held->mask, NULL);
    errno = held->error;
}

static void set_pinned(struct sleeper *sleeper) {
    __atomic_store_n(&pinned, sleeper, __ATOMIC_SEQ_CST);
}

static void unpin(void) {
    /* Another process may have given the thread a new affinity meanwhile. */
    cpu_set_t now;
    if (pinned &&
        (LIBC(sched_getaffinity)(pinned->tid, sizeof now, &now) != 0 || CPU_EQUAL(&now, &one_cpu)))
        LIBC(sched_setaffinity)(pinned->tid, sizeof own_cpus, &own_cpus);
    set_pinned(NULL);
}

static bool pin(struct sleeper *sleeper) {
    int cpu = sched_getcpu();
    CPU_ZERO(&one_cpu);
    CPU_SET(cpu, &one_cpu);
    /* With the fence in affinity_call_begins(), one of the two sees the other. */
    set_pinned(sleeper);
    bool is_pinned = !__atomic_load_n(&affinity_calls, __ATOMIC_SEQ_CST) &&
                     LIBC(sched_getaffinity)(sleeper->tid, sizeof own_cpus, &own_cpus) == 0 &&
                     CPU_ISSET(cpu, &own_cpus) && CPU_COUNT(&own_cpus) > 1 &&
                     LIBC(sched_setaffinity)(sleeper->tid, sizeof one_cpu, &one_cpu) == 0;
    if (!is_pinned)
        set_pinned(NULL);
    return sleeper->was_pinned = is_pinned;
}

struct sleeper *pin_allow(const void *condition) {
    struct held held;
    lock_pin(&held);
    struct sleeper *sleeper = sleepers;
    while (sleeper < sleepers + MAX_SLEEPERS && sleeper->condition)
        sleeper++;
    if (sleeper < sleepers + MAX_SLEEPERS) {
        POKE(sleeper->condition, condition);
        sleeper->tid = self.tid;
        sleeper->was_pinned = false;
    } else {
        sleeper = NULL;
    }
    unlock_pin(&held);
    return sleeper;
}

bool pin_forbid(struct sleeper *sleeper) {
    struct held held;
    lock_pin(&held);
    if (pinned == sleeper)
        unpin();
    bool was_pinned = sleeper->was_pinned;
    POKE(sleeper->condition, NULL);
    unlock_pin(&held);
    return was_pinned;
}

bool pin_begin(const void *condition) {
    struct sleeper *sleeper = sleepers;
    while (sleeper < sleepers + MAX_SLEEPERS && PEEK(sleeper->condition) != condition)
        sleeper++;
    if (sleeper == sleepers + MAX_SLEEPERS)
        return false;
    struct held held;
    lock_pin(&held);
    bool is_pinned = !pinned && sleeper->condition == condition && pin(sleeper);
    unlock_pin(&held);
    return is_pinned;
}

void pin_end(void) {
    if (!__atomic_load_n(&pinned, __ATOMIC_SEQ_CST) || process_is_forked())
        return;
    struct held held;
    lock_pin(&held);
    unpin();
    unlock_pin(&held);
}

static void affinity_call_begins(void) {
    __atomic_fetch_add(&affinity_calls, 1, __ATOMIC_SEQ_CST);
    pin_end();
}

static int affinity_call_ends(int result) {
    __atomic_fetch_sub(&affinity_calls, 1, __ATOMIC_SEQ_CST);
    return result;
}

#define UNPINNED(call) (affinity_call_begins(), affinity_call_ends(call))

USED_BY_STUBS int pin_sched_getaffinity(pid_t tid, size_t size, cpu_set_t *cpus) {
    return UNPINNED(LIBC(sched_getaffinity)(tid, size, cpus));
}

USED_BY_STUBS int pin_sched_setaffinity(pid_t tid, size_t size, const cpu_set_t *cpus) {
    return UNPINNED(LIBC(sched_setaffinity)(tid, size, cpus));
}

USED_BY_STUBS int pin_pthread_getaffinity(pthread_t thread, size_t size, cpu_set_t *cpus) {
    return UNPINNED(LIBC(pthread_getaffinity_np)(thread, size, cpus));
}

USED_BY_STUBS int pin_pthread_setaffinity(pthread_t thread, size_t size, const cpu_set_t *cpus) {
    return UNPINNED(LIBC(pthread_setaffinity_np)(thread, size, cpus));
}

USED_BY_STUBS int pin_pthread_getattr(pthread_t thread, pthread_attr_t *attributes) {
    return UNPINNED(LIBC(pthread_getattr_np)(thread, attributes));
}
