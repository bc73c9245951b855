#include "queue/submitter.h"

#include <sys/resource.h>

#include "base/floats.h"
#include "base/lock.h"
#include "base/options.h"
#include "base/time.h"
#include "queue/queue.h"
#include "state/threads.h"

enum { CROWDING_SAMPLE_MICROSECONDS = 50000, CROWDED_SAMPLES = 3 };
/* Polling faster would keep taking the tail's cache line from a launch that is about to write it.
 */
enum { POLL_MICROSECONDS = 1 };
static const double CROWDED_CPU_SHARE = 0.8;

static bool is_crowded;

/* Compares the CPU time it got with the time it was awake. Waits inside the driver cost CPU time
 * too, so it must also have been preempted. */
static void check_crowding(uint64_t now, uint64_t asleep) {
    static uint64_t since, slept SUBMITTER_WRITES, cpu_before;
    static long preemptions_before;
    static unsigned crowded_samples;
    slept += asleep;
    uint64_t awake = excess(now, since + slept);
    if (awake < ticks_in_microseconds(CROWDING_SAMPLE_MICROSECONDS))
        return;
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    uint64_t cpu = clock_nanoseconds(CLOCK_THREAD_CPUTIME_ID) / 1000;
    double share = (double)ticks_in_microseconds(cpu - cpu_before) / (double)awake;
    bool was_short = since && share < CROWDED_CPU_SHARE && usage.ru_nivcsw > preemptions_before + 1;
    crowded_samples = was_short ? crowded_samples + 1 : 0;
    if (crowded_samples >= CROWDED_SAMPLES)
        POKE(is_crowded, true);
    since = now;
    slept = 0;
    cpu_before = cpu;
    preemptions_before = usage.ru_nivcsw;
    features_submitter_idles();
}

static void wait_for_work(uint64_t head) {
    uint64_t start = ticks_now(), spin = ticks_in_microseconds(SUBMITTER_SPIN_MICROSECONDS);
    uint64_t between_polls = ticks_in_microseconds(POLL_MICROSECONDS);
    check_crowding(start, 0);
    while (queue_tail() == head) {
        uint64_t now = ticks_now();
        if (excess(now, start) > spin) {
            queue_sleep_until_work();
            uint64_t woken = ticks_now();
            check_crowding(woken, excess(woken, now));
            return;
        }
        spin_until(now + between_polls);
    }
}

static void *submit_for_ever(void *unused) {
    /* For good: it has inherited the program's traps. */
    floats_hold();
    thread_register();
    unsigned lag = options()->lag_microseconds, rounds = 0;
    struct borrowed_context borrowed = {0};
    for (;;) {
        uint64_t head = queue_head();
        wait_for_work(head);
        uint64_t tail = queue_tail();
        if (lag && tail > head) {
            sleep_microseconds(lag);
            tail = head + 1;
        }
        queue_submit(tail, &borrowed);
        if (queue_head() == head)
            back_off(&rounds);
        else
            rounds = 0;
    }
    return unused;
}

bool submitter_start(void) {
    static bool was_asked, is_running;
    if (!__atomic_exchange_n(&was_asked, true, __ATOMIC_RELAXED)) {
        if (thread_start(submit_for_ever, "apex-submit"))
            POKE(is_running, true);
        else
            step_aside(APEX_SUBMIT, APEX_NO_RESOURCES, "no thread");
    }
    return PEEK(is_running);
}

bool submitter_take_crowding(void) {
    return __atomic_exchange_n(&is_crowded, false, __ATOMIC_RELAXED);
}
