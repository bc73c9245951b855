/* When the agent is woken, and what the report says of it. */
#include "features/graphs/graphs.h"

#include <pthread.h>
#include <stdio.h>

#include "base/lock.h"
#include "base/options.h"
#include "features/graphs/python.h"
#include "queue/gate.h"
#include "record/segment.h"
#include "record/status.h"

enum { FIRST_WAKE_LAUNCHES = 2000, FIRST_MEMORY_LIMIT = 1 << 30 };

struct apex_graphs_state agent OWN_LINE = {.wake_at = UINT64_MAX};

static bool wakes_always, is_launch_bound;
static uint64_t calls_replayed;
/* These need the lock. */
static enum { ASLEEP, LACKS_PYTORCH, WOKEN } stage;
static char agents_line[sizeof segment->features->detail];

struct apex_graphs_state *apex_graphs_state(void) { return &agent; }

static void turn_off(void) { POKE(agent.is_on, 0); }

void graphs_start(void) {
    wakes_always = setting_is("APEX_GRAPHS", "always");
    agent.wake_at = wakes_always ? 0 : FIRST_WAKE_LAUNCHES;
    agent.memory_limit = FIRST_MEMORY_LIMIT;
    python_find_agent();
    pthread_atfork(NULL, NULL, turn_off);
    POKE(agent.is_on, 1);
}

void graphs_end(enum apex_reason reason) {
    (void)reason;
    turn_off();
}

/* Needs the lock. */
static void report(void) {
    feature_report(APEX_GRAPHS, PEEK(calls_replayed) ? APEX_ACTIVE : APEX_NOT_REPLAYED,
                   agents_line);
}

void apex_graphs_report(const char *text) {
    if (!graphs_is_on())
        return;
    lock();
    (void)snprintf(agents_line, sizeof agents_line, "%s", text ? text : "");
    report();
    unlock();
}

void apex_graphs_step_aside(const char *text) {
    if (graphs_is_on())
        step_aside(APEX_GRAPHS, APEX_AGENT_STOPPED, text ? text : "");
}

void graphs_count_replayed(unsigned calls) {
    lock();
    bool is_first = !calls_replayed;
    POKE(calls_replayed, calls_replayed + calls);
    segment->counters.calls_replayed = calls_replayed;
    if (is_first)
        report();
    unlock();
}

/* The launches between replays gain from the queue, however few they are beside the wait for the
 * GPU that replays bring. */
enum queue_interest graphs_review(struct review review) {
    static uint64_t calls_before;
    POKE(is_launch_bound, review.bottleneck == APEX_ACTIVE);
    lock();
    bool has_replayed = calls_replayed != calls_before;
    calls_before = calls_replayed;
    if (stage == ASLEEP && review.bottleneck && !calls_replayed)
        feature_report(APEX_GRAPHS, review.bottleneck, agents_line);
    unlock();
    return has_replayed ? NEEDS_QUEUE : NO_INTEREST;
}

static COLD void wake(uint64_t launches, uint64_t due) {
    if (!graphs_is_on() || !__atomic_compare_exchange_n(&agent.wake_at, &due, UINT64_MAX, false,
                                                        __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
        return;
    bool has_woken = python_wake_agent();
    lock();
    if (stage != WOKEN) {
        stage = has_woken ? WOKEN : LACKS_PYTORCH;
        if (has_woken)
            report();
        else
            feature_report(APEX_GRAPHS, APEX_NO_PYTORCH, "");
    }
    unlock();
    /* PyTorch may yet be imported. Release: the next thread to try sees what this one found. */
    if (!has_woken)
        __atomic_store_n(&agent.wake_at, 2 * launches + 1, __ATOMIC_RELEASE);
}

void graphs_count_launches(unsigned count) {
    uint64_t launches = ADD(agent.launches, count) + count, due = PEEK(agent.wake_at);
    if (unlikely(launches >= due) && (wakes_always || PEEK(is_launch_bound)))
        wake(launches, due);
}

void graphs_keep_inline(bool is_wanted) {
    lock();
    if (is_wanted)
        gate_close(APEX_CHECKING);
    else
        gate_open(APEX_CHECKING);
    unlock();
}
