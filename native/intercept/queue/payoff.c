#include "queue/payoff.h"

#include "base/floats.h"
#include "base/lock.h"
#include "base/options.h"
#include "base/system.h"
#include "base/time.h"
#include "queue/gate.h"
#include "queue/observers.h"
#include "queue/queue.h"
#include "queue/submitter.h"

enum { FIRST_OPERATIONS = 2048 }; /* a shorter program cannot repay a thread */
/* Runs this long between barriers are worth trying even when the driver sets the pace, as a
 * feature may submit them faster. */
enum { LONG_RUN = 24 };
enum { LOSING_WINDOWS = 3 };

/* In microseconds. */
enum {
    FIRST_WINDOW = 5000,
    WINDOW = 50000,
    SHORTEST_ATTEMPT = 100000,
    MEMORY = 250000,     /* older evidence fades */
    LONGEST_GAP = 2000,  /* a longer pause is idleness, which says nothing about launches */
    LONGEST_LAUNCH = 15, /* a longer call waited for the GPU */
    LONGEST_MATMUL = 80,
    LONGEST_BACKLOG = 5000,
    DRAIN_COST = 3,
    WAKE_COST = 5,
    FIRST_RETRY = 200000,
    LAST_RETRY = 30000000,
    SYSTEM_CHECK = 1000000,
};
static const double HANDOFF_MICROSECONDS = 0.15;
/* The submitter's caches are colder than the caller's would have been. */
static const double WORTH_OF_SUBMITTED_WORK = 0.8;

/* Shares of the time. Each pair differs, so that a borderline program is left as it is. */
static const double MIN_WORK = 0.02, GAIN_TO_START = 0.03, GAIN_TO_GO_ON = 0.005;
static const double BLOCKED_TO_START = 0.5, BLOCKED_TO_GO_ON = 0.75;

static struct {
    uint64_t longest_gap, longest_launch, longest_matmul, longest_backlog, drain, spin;
} ticks;

static struct window {
    uint64_t start, idle, operations, deferred, drains, work, blocked, saved, lost;
} window CALLERS_WRITE;
static uint64_t window_number CALLERS_WRITE = 1, deadline CALLERS_WRITE = UINT64_MAX;
static uint64_t last_call CALLERS_WRITE, operations_ever;

/* The queue that there would have been. */
static struct {
    uint64_t backlog, run;
    CUstream stream;
} model CALLERS_WRITE;

static struct {
    double time, operations, drains, work, blocked;
    double time_in_mode, gain;
    unsigned losing_windows; /* in a row */
} evidence;

static enum apex_reason verdict = APEX_FEW_LAUNCHES;
static uint64_t verdict_time, retry_after, retry_delay;

void payoff_start(void) {
    ticks.longest_gap = ticks_in_microseconds(LONGEST_GAP);
    ticks.longest_launch = ticks_in_microseconds(LONGEST_LAUNCH);
    ticks.longest_matmul = ticks_in_microseconds(LONGEST_MATMUL);
    ticks.longest_backlog = ticks_in_microseconds(LONGEST_BACKLOG);
    ticks.drain = ticks_in_microseconds(DRAIN_COST);
    ticks.spin = ticks_in_microseconds(SUBMITTER_SPIN_MICROSECONDS);
    window.start = last_call = ticks_now();
    deadline = last_call + ticks_in_microseconds(FIRST_WINDOW);
    if (options()->always_defer)
        verdict = APEX_ACTIVE;
    lock();
    gate_set_verdict(verdict);
    unlock();
}

uint64_t payoff_work_in(const struct entry *entry, uint64_t spent) {
    return smaller(spent, entry->is_library ? ticks.longest_matmul : ticks.longest_launch);
}

/* Returns the time since the last call ended. */
static uint64_t advance(uint64_t start, uint64_t end) {
    uint64_t gap = excess(start, last_call);
    window.idle += excess(gap, ticks.longest_gap);
    last_call = larger(last_call, end);
    return gap;
}

static void count_operation(void) {
    window.operations++;
    model.run++;
    self.launch_window = window_number;
}

void payoff_note_queued(uint64_t now) {
    advance(now, now);
    count_operation();
    window.deferred++;
}

static void end_run(void) {
    if (model.run) {
        window.drains++;
        window.lost += model.backlog + ticks.drain;
    }
    model.backlog = model.run = 0;
}

void payoff_note_barrier(const struct call *call) {
    if (self.watcher)
        return;
    model.backlog = excess(model.backlog, advance(call->start, call->end));
    end_run();
}

void payoff_note_wait(const struct call *call) {
    payoff_note_barrier(call);
    /* A thread that only watches the GPU says nothing about the one that feeds it. */
    if (self.launch_window && self.launch_window + 1 >= window_number)
        window.blocked += excess(call->end, call->drained);
}

void payoff_note_inline(const struct call *call, CUstream stream) {
    if (self.watcher)
        return;
    uint64_t spent = excess(call->end, call->drained), work = payoff_work_in(call->entry, spent);
    uint64_t gap = advance(call->start, call->end);
    model.backlog = excess(model.backlog, gap);
    window.work += work;
    /* While work is being queued, an inline call is a first use, and slow for that reason. */
    if (verdict != APEX_ACTIVE)
        window.blocked += spent - work;
    bool changes_stream = stream != model.stream && model.backlog;
    model.stream = stream;
    if (!gate_is_shut_by_verdict() || changes_stream || model.backlog > ticks.longest_backlog) {
        end_run();
        window.operations++;
        self.launch_window = window_number;
        return;
    }
    count_operation();
    window.deferred++;
    window.saved += work;
    model.backlog += work;
    if (gap > ticks.spin)
        window.lost += ticks_in_microseconds(WAKE_COST);
}

/* Folds the window into the evidence and returns its busy time. */
static uint64_t close_window(uint64_t now) {
    static struct queue_costs before;
    struct queue_costs costs = queue_costs();
    uint64_t submitted = costs.working - before.working;
    double gain = (double)window.saved + WORTH_OF_SUBMITTED_WORK * (double)submitted -
                  (double)(window.lost + costs.waiting - before.waiting) -
                  (double)ticks_in_microseconds(WAKE_COST * (costs.wake_ups - before.wake_ups)) -
                  HANDOFF_MICROSECONDS * (double)ticks_in_microseconds(window.deferred);
    uint64_t time = larger(excess(now, window.start + window.idle), 1);
    double memory = (double)ticks_in_microseconds(MEMORY), kept = memory / (memory + (double)time);
    evidence.time = evidence.time * kept + (double)time;
    evidence.operations = evidence.operations * kept + (double)window.deferred;
    evidence.drains = evidence.drains * kept + (double)window.drains;
    evidence.work = evidence.work * kept + (double)(window.work + submitted);
    evidence.blocked =
        evidence.blocked * kept + (double)(window.blocked + costs.blocked - before.blocked);
    evidence.time_in_mode = evidence.time_in_mode * kept + (double)time;
    evidence.gain = evidence.gain * kept + gain;
    bool has_lost = gain < 0 && window.deferred < LONG_RUN * window.drains;
    evidence.losing_windows = has_lost ? evidence.losing_windows + 1 : 0;
    before = costs;
    operations_ever += window.operations;
    window = (struct window){.start = now};
    window_number++;
    deadline =
        now + ticks_in_microseconds(operations_ever < FIRST_OPERATIONS ? FIRST_WINDOW : WINDOW);
    return time;
}

/* APEX_ACTIVE if launches are what holds the program back. */
static enum apex_reason find_bottleneck(void) {
    double blocked_limit = verdict == APEX_ACTIVE ? BLOCKED_TO_GO_ON : BLOCKED_TO_START;
    /* Batched, launches can outrun what the driver could take singly, and only then wait. */
    if (operations_ever >= FIRST_OPERATIONS && evidence.work < evidence.time &&
        evidence.blocked > blocked_limit * evidence.time)
        return APEX_GPU_BOUND;
    if (operations_ever < FIRST_OPERATIONS || evidence.work < MIN_WORK * evidence.time)
        return APEX_FEW_LAUNCHES;
    return APEX_ACTIVE;
}

static bool has_long_runs(void) { return evidence.operations > LONG_RUN * (evidence.drains + 1); }

static enum apex_reason weigh_gain(uint64_t now, enum queue_interest interest) {
    bool is_deferring = verdict == APEX_ACTIVE;
    if (submitter_take_crowding() && is_deferring)
        return APEX_BUSY_CORES;
    /* The first calls after a change are all first uses. */
    if (is_deferring ? evidence.time_in_mode < (double)ticks_in_microseconds(SHORTEST_ATTEMPT)
                     : now < retry_after)
        return verdict;
    double needed = (is_deferring ? GAIN_TO_GO_ON : GAIN_TO_START) * evidence.time_in_mode;
    bool pays = evidence.gain > needed || interest == NEEDS_QUEUE ||
                (interest == WORTH_TRYING && !is_deferring);
    /* A large gain fades too slowly to show that the program has changed. */
    return pays && evidence.losing_windows < LOSING_WINDOWS ? APEX_ACTIVE : APEX_FREQUENT_WAITS;
}

static void change_verdict(enum apex_reason next, uint64_t now) {
    if (verdict == APEX_ACTIVE) {
        /* Each attempt that fails soon makes the next one wait longer. */
        bool failed_soon =
            now - verdict_time < larger(retry_delay, ticks_in_microseconds(SYSTEM_CHECK));
        retry_delay = failed_soon ? smaller(4 * retry_delay, ticks_in_microseconds(LAST_RETRY)) : 0;
        retry_delay = larger(retry_delay, ticks_in_microseconds(FIRST_RETRY));
        retry_after = now + retry_delay;
    }
    if (verdict == APEX_ACTIVE || next == APEX_ACTIVE) {
        evidence.time_in_mode = evidence.gain = evidence.operations = evidence.drains = 0;
        evidence.losing_windows = 0;
    }
    verdict = next;
    verdict_time = now;
    gate_set_verdict(next);
}

/* Reads files, so it is done at most once a second. */
static bool check_spare_core(uint64_t now) {
    static uint64_t next_check;
    static bool has_spare;
    if (now > PEEK(next_check)) {
        POKE(next_check, now + ticks_in_microseconds(SYSTEM_CHECK));
        observers_check_tracer();
        POKE(has_spare, system_usable_cores() >= 2);
    }
    return PEEK(has_spare);
}

static COLD void decide(void) {
    gate_obey_switch();
    uint64_t now = ticks_now();
    lock();
    if (now <= deadline) {
        unlock();
        return;
    }
    struct review review = {.ticks = close_window(now)};
    review.bottleneck = find_bottleneck();
    review.has_long_runs = operations_ever >= FIRST_OPERATIONS && has_long_runs();
    unlock();

    enum queue_interest interest = features_review(review);
    enum apex_reason bottleneck = interest == NEEDS_QUEUE ? APEX_ACTIVE : review.bottleneck;
    bool has_core =
        (bottleneck != APEX_ACTIVE && !options()->always_defer) || check_spare_core(now);
    if (options()->always_defer)
        return;
    lock();
    enum apex_reason next = bottleneck ? bottleneck
                            : has_core ? weigh_gain(now, interest)
                                       : APEX_ONE_CORE;
    if (next != verdict)
        change_verdict(next, now);
    unlock();
}

void payoff_unlock_and_review(uint64_t now) {
    bool is_due = now > deadline;
    unlock();
    if (unlikely(is_due)) {
        struct float_state floats = floats_hold();
        decide();
        floats_restore(floats);
    }
}
