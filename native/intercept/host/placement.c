#include "host/placement.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/system.h"
#include "core/thread.h"
#include "host/host.h"
#include "loader/stubs.h"

/* Fewer launches between hand-overs would not repay a move. */
enum { MIN_RUN = 32, MIN_TURNS = 2 };

static struct {
    const struct thread *thread;
    pid_t tid;
    int cpu;
    unsigned run;
} OWN_LINE launcher;

static bool is_asleep(pid_t tid) {
    char path[64], status[256];
    (void)snprintf(path, sizeof path, "/proc/self/task/%d/stat", tid);
    system_text(path, status, sizeof status);
    const char *name_end = strrchr(status, ')');
    return name_end && strncmp(name_end, ") S", 3) == 0;
}

/* Confines this thread to `cpu`, and leaves its own affinity in `allowed`. */
static bool pin(int cpu, cpu_set_t *allowed) {
    if (cpu < 0 || sched_getaffinity(0, sizeof *allowed, allowed) != 0 ||
        !CPU_ISSET(cpu, allowed) || CPU_COUNT(allowed) < 2)
        return false;
    cpu_set_t target;
    CPU_ZERO(&target);
    CPU_SET(cpu, &target);
    return sched_setaffinity(0, sizeof target, &target) == 0;
}

static void unpin(int cpu, const cpu_set_t *allowed) {
    /* Someone else may have given the thread a new affinity meanwhile. */
    cpu_set_t now;
    if (sched_getaffinity(0, sizeof now, &now) != 0 ||
        (CPU_COUNT(&now) == 1 && CPU_ISSET(cpu, &now)))
        sched_setaffinity(0, sizeof *allowed, allowed);
}

/* Threads that take turns, as a framework's forward and backward ones do, run the same code on
 * the same data. They are fastest on one core. */
static COLD void take_over(void) {
    int saved_errno = errno, cpu = PEEK(launcher.cpu);
    bool is_turn = host_is_active() && PEEK(launcher.run) >= MIN_RUN;
    cpu_set_t allowed;
    is_turn = is_turn && is_asleep(PEEK(launcher.tid));
    if (is_turn && cpu != sched_getcpu() && pin(cpu, &allowed))
        unpin(cpu, &allowed);
    self.turns = is_turn ? self.turns + 1 : 0;
    POKE(launcher.thread, &self);
    POKE(launcher.tid, self.tid);
    POKE(launcher.run, 0);
    errno = saved_errno;
}

typedef int condition_wait(pthread_cond_t *, pthread_mutex_t *);

static condition_wait *real_condition_wait(void) {
    static void *real;
    if (unlikely(!PEEK(real)))
        POKE(real, dlvsym(RTLD_NEXT, "pthread_cond_wait", GLIBC_CONDITION_VERSION));
    return (condition_wait *)PEEK(real);
}

/* Before the program can have a dlerror pending. */
__attribute__((constructor)) static void find_condition_wait(void) { real_condition_wait(); }

/* The kernel would wake the thread on an idle core, since the one handing over still runs. It is
 * pinned only while it sleeps, so neither it nor any thread or process it starts can tell. */
static __attribute__((noinline)) int wait_pinned(pthread_cond_t *condition,
                                                 pthread_mutex_t *mutex) {
    int saved_errno = errno, cpu = sched_getcpu();
    cpu_set_t allowed;
    bool is_pinned = pin(cpu, &allowed);
    int result = real_condition_wait()(condition, mutex);
    if (is_pinned) {
        /* Lets the thread that woke this one, and was preempted for it, get to sleep. */
        sched_yield();
        unpin(cpu, &allowed);
    }
    errno = saved_errno;
    return result;
}

/* stubs.S exports this as pthread_cond_wait. */
USED_BY_STUBS int placement_condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex) {
    if (unlikely(self.turns >= MIN_TURNS) && PEEK(launcher.thread) == &self && host_is_active())
        return wait_pinned(condition, mutex);
    return real_condition_wait()(condition, mutex);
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
