#include "features/host/placement.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/life.h"
#include "base/system.h"
#include "base/thread.h"
#include "features/host/host.h"
#include "features/host/pin.h"
#include "loader/libc.h"

/* Fewer launches between hand-overs would not repay a move. */
enum { MIN_RUN = 32, MIN_TURNS = 2 };

static struct {
    const struct thread *thread;
    pid_t tid;
    int cpu;
    unsigned run;
} OWN_LINE launcher;

/* Times in a row that this thread took over launching from a sleeping one. */
static __thread unsigned turns;

static bool is_asleep(pid_t tid) {
    char path[64], status[256];
    (void)snprintf(path, sizeof path, "/proc/self/task/%d/stat", tid);
    system_text(path, status, sizeof status);
    const char *name_end = strrchr(status, ')');
    return name_end && strncmp(name_end, ") S", 3) == 0;
}

static COLD void take_over(void) {
    bool is_turn =
        host_is_active() && PEEK(launcher.run) >= MIN_RUN && is_asleep(PEEK(launcher.tid));
    turns = is_turn ? turns + 1 : 0;
    POKE(launcher.thread, &self);
    POKE(launcher.tid, self.tid);
    POKE(launcher.run, 0);
}

/* Threads that take turns, as a framework's forward and backward ones do, run the same code on
 * the same data. They are fastest on one core. But the kernel would wake each on an idle one, since
 * the thread that hands over still runs. */
static inline bool is_handing_over(void) {
    return unlikely(turns >= MIN_TURNS) && PEEK(launcher.thread) == &self && host_is_active() &&
           !process_is_forked();
}

static void stop_sleeping(void *sleeper) {
    /* Lets the thread that woke this one, and was preempted for it, get to sleep. */
    if (pin_forbid(sleeper))
        sched_yield();
}

static __attribute__((noinline)) int wait_for_turn(pthread_cond_t *condition,
                                                   pthread_mutex_t *mutex) {
    struct sleeper *sleeper = pin_allow(condition);
    if (!sleeper)
        return LIBC(pthread_cond_wait)(condition, mutex);
    int result;
    pthread_cleanup_push(stop_sleeping, sleeper);
    result = LIBC(pthread_cond_wait)(condition, mutex);
    pthread_cleanup_pop(true);
    return result;
}

USED_BY_STUBS int placement_condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex) {
    return is_handing_over() ? wait_for_turn(condition, mutex)
                             : LIBC(pthread_cond_wait)(condition, mutex);
}

static int wake(int (*real)(pthread_cond_t *), pthread_cond_t *condition) {
    if (!is_handing_over() || !pin_begin(condition))
        return real(condition);
    int result = real(condition);
    pin_end();
    return result;
}

USED_BY_STUBS int placement_condition_signal(pthread_cond_t *condition) {
    return wake(LIBC(pthread_cond_signal), condition);
}

USED_BY_STUBS int placement_condition_broadcast(pthread_cond_t *condition) {
    return wake(LIBC(pthread_cond_broadcast), condition);
}

void placement_of_launcher(void) {
    if (unlikely(PEEK(launcher.thread) != &self))
        take_over();
    unsigned run = PEEK(launcher.run) + 1;
    POKE(launcher.run, run);
    if (run % (MIN_RUN / 2) == 0)
        POKE(launcher.cpu, sched_getcpu());
}

/* Parses a list such as "0-3,8". */
static void read_cpu_list(int cpu, const char *file, cpu_set_t *cpus) {
    char path[128], text[1024];
    (void)snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/%s", cpu, file);
    system_text(path, text, sizeof text);
    CPU_ZERO(cpus);
    for (char *at = text; *at >= '0' && *at <= '9'; at += *at == ',') {
        long first = strtol(at, &at, 10), last = *at == '-' ? strtol(at + 1, &at, 10) : first;
        for (; first <= last && first < CPU_SETSIZE; first++)
            CPU_SET(first, cpus);
    }
}

/* Beside the launcher's last-level cache, but off its core, which polling would slow. */
void placement_of_submitter(void) {
    static int placed_for = -1;
    int cpu = PEEK(launcher.cpu);
    cpu_set_t allowed, core, cache, near;
    if (!host_is_active() || cpu == placed_for || cpu < 0 ||
        sched_getaffinity(PEEK(launcher.tid), sizeof allowed, &allowed) != 0 ||
        CPU_COUNT(&allowed) < 2)
        return;
    placed_for = cpu;
    read_cpu_list(cpu, "topology/thread_siblings_list", &core);
    read_cpu_list(cpu, "cache/index3/shared_cpu_list", &cache);
    cpu_set_t elsewhere;
    CPU_XOR(&elsewhere, &allowed, &core);
    CPU_AND(&elsewhere, &elsewhere, &allowed);
    CPU_AND(&near, &elsewhere, &cache);
    /* With fewer to choose from, the launcher moving onto one of them would crowd it. */
    const cpu_set_t *chosen = CPU_COUNT(&near) >= 2        ? &near
                              : CPU_COUNT(&elsewhere) >= 2 ? &elsewhere
                                                           : &allowed;
    sched_setaffinity(0, sizeof *chosen, chosen);
}
