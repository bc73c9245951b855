#include "queue/queue.h"

#include <linux/futex.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/options.h"
#include "base/time.h"
#include "queue/exhaustion.h"
#include "queue/failure.h"
#include "queue/payoff.h"
#include "record/segment.h"
#include "state/contexts.h"
#include "state/driver.h"

enum { LINE = 64, PREFETCH_DISTANCE = 1024, READ_AHEAD = 256, USUAL_OPERATION_BYTES = 320 };
/* Under lag, the time that the submit thread gets before a waiter does its work. */
enum { LAG_GRACE_MICROSECONDS = 20000 };

enum { FAR_BEHIND_BYTES = 8192, FAR_BEHIND_MICROSECONDS = 20, FAR_BEHIND_LOOKS = 4 };

enum { FRESH_VIEW_FROM = 1024, FRESH_VIEW_UNTIL = 32768 };

static char bytes_queued[QUEUE_BYTES] OWN_LINE;

/* Each group is written by one side, and has its own cache lines. */
static struct {
    uint64_t tail, free_until, stream_work_end, operation_count, wake_ups, last_library_call;
    struct target target;
    const struct thread *last_thread;
    int submitter_sleeps;
} OWN_LINE producer;

static struct {
    uint64_t tail;
} OWN_LINE published;

static struct {
    uint64_t head;
    int is_claimed; /* by whichever thread is submitting */
} OWN_LINE progress;

static struct {
    uint64_t operation_count, working, blocked;
    uint64_t usual_work; /* of a launch that is submitted singly */
} OWN_LINE consumer;

static struct {
    uint64_t waiting, stuck_head;
    bool is_abandoned;
} OWN_LINE waiters = {.stuck_head = UINT64_MAX};

struct operation *queue_operation_at(uint64_t position) {
    return (struct operation *)&bytes_queued[position % QUEUE_BYTES];
}

/* Acquire: the operations before the tail are whole. */
uint64_t queue_tail(void) { return __atomic_load_n(&published.tail, __ATOMIC_ACQUIRE); }
/* Acquire: the operations before the head have reached the driver, and their bytes are free. */
uint64_t queue_head(void) { return __atomic_load_n(&progress.head, __ATOMIC_ACQUIRE); }

bool queue_is_pending(uint64_t position) {
    /* The producer's last sight of the head saves fetching the submitter's cache line. Acquire: it
     * passes on what the producer saw with it. */
    return position + QUEUE_BYTES > __atomic_load_n(&producer.free_until, __ATOMIC_ACQUIRE) &&
           position > queue_head();
}

void queue_expect_commit(void) {
    prefetch_for_write(&published.tail);
    /* The submitter's core reads ahead of it, and so takes back lines that the last commit got. */
    for (size_t offset = 0; offset < USUAL_OPERATION_BYTES; offset += LINE)
        prefetch_for_write(queue_operation_at(self.last_queued + offset));
}

struct target queue_target(void) { return producer.target; }
uint64_t queue_last_library_call(void) { return producer.last_library_call; }
bool queue_has_stream_work(void) { return queue_is_pending(producer.stream_work_end); }

static struct operation *reserve(size_t bytes) {
    bytes = round_up(bytes, LINE);
    size_t before_wrap = QUEUE_BYTES - producer.tail % QUEUE_BYTES;
    size_t padding = unlikely(bytes > before_wrap) ? before_wrap : 0;
    if (unlikely(producer.tail + padding + bytes > producer.free_until)) {
        __atomic_store_n(&producer.free_until, queue_head() + QUEUE_BYTES, __ATOMIC_RELEASE);
        if (producer.tail + padding + bytes > producer.free_until)
            return NULL;
    }
    if (unlikely(padding)) {
        *queue_operation_at(producer.tail) = (struct operation){.bytes = (uint32_t)padding};
        producer.tail += padding;
    }
    struct operation *operation = queue_operation_at(producer.tail);
    operation->batch_key = 0;
    operation->bytes = (uint32_t)bytes;
    return operation;
}

void *queue_reserve(struct target target, size_t bytes, enum apex_reason *reason) {
    if (unlikely(target.stream != producer.target.stream ||
                 target.context != producer.target.context)) {
        /* All that is queued, changes of state included, belongs to the target's context. */
        if (target.context == producer.target.context ? queue_has_stream_work()
                                                      : queue_is_pending(producer.tail)) {
            *reason = APEX_OTHER_STREAM;
            return NULL;
        }
        producer.target = target;
    }
    struct operation *operation = reserve(bytes);
    if (unlikely(!operation)) {
        *reason = APEX_QUEUE_FULL;
        return NULL;
    }
    operation->context = target.context;
    producer.stream_work_end = producer.tail + operation->bytes;
    producer.last_thread = &self;
    return operation;
}

/* For a call that only changes state. Behind another thread's work, or another context's, it would
 * make its users wait for a stream that they never used. */
static void *reserve_aside(size_t bytes) {
    bool follows_own_work =
        producer.last_thread == &self && producer.target.context == current_context();
    struct operation *operation = follows_own_work ? reserve(bytes) : NULL;
    if (operation)
        operation->context = producer.target.context;
    return operation;
}

static COLD void wake_submitter(void) {
    POKE(producer.submitter_sleeps, 0);
    producer.wake_ups++;
    syscall(SYS_futex, &producer.submitter_sleeps, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

uint64_t queue_commit(struct operation *operation, struct entry *entry,
                      int (*run)(struct operation *), uint64_t time) {
    operation->run = run;
    operation->entry = entry;
    operation->time = time;
    /* The submitter last read these lines, so writing them would stall without this. */
    for (size_t offset = 0, bytes = operation->bytes; offset < bytes; offset += LINE)
        prefetch_for_write(queue_operation_at(producer.tail + PREFETCH_DISTANCE + offset));
    self.last_queued = producer.tail += operation->bytes;
    if (entry->is_library)
        producer.last_library_call = producer.tail;
    segment->operations_queued = ++producer.operation_count;
    __atomic_store_n(&published.tail, producer.tail, __ATOMIC_RELEASE);
    if (unlikely(PEEK(producer.submitter_sleeps)))
        wake_submitter();
    return producer.tail;
}

void queue_undo_reservation(void) {
    producer.tail = queue_tail();
    producer.stream_work_end = smaller(producer.stream_work_end, producer.tail);
    self.last_queued = smaller(self.last_queued, producer.tail);
}

void queue_sleep_until_work(void) {
    /* Under the lock, a producer either has published its work or will see the flag. That
     * spares every commit a fence. */
    lock();
    POKE(producer.submitter_sleeps, queue_head() == producer.tail);
    unlock();
    while (PEEK(producer.submitter_sleeps))
        syscall(SYS_futex, &producer.submitter_sleeps, FUTEX_WAIT_PRIVATE, 1, NULL, NULL, 0);
}

struct queued_call {
    struct operation operation;
    word args[REGISTER_WORDS];
};

static int run_call(struct operation *operation) {
    return call_queued(operation->entry, ((struct queued_call *)operation)->args);
}

uint64_t queue_call(struct entry *entry, const word *args, const struct target *target) {
    enum apex_reason reason;
    struct queued_call *call =
        target ? queue_reserve(*target, sizeof *call, &reason) : reserve_aside(sizeof *call);
    if (!call)
        return 0;
    memcpy(call->args, args, sizeof call->args);
    return queue_commit(&call->operation, entry, run_call, ticks_now());
}

static int make_current(CUcontext context, struct borrowed_context *borrowed) {
    uint64_t generation = contexts_generation();
    if (likely(context == borrowed->context && generation == borrowed->generation))
        return CUDA_SUCCESS;
    int result =
        borrowed->is_pushed ? driver.cuCtxSetCurrent(context) : driver.cuCtxPushCurrent_v2(context);
    if (result == CUDA_SUCCESS)
        *borrowed = (struct borrowed_context){context, generation, true};
    return result;
}

static void account(const struct operation *operation, uint32_t batched, uint64_t spent) {
    uint64_t work = payoff_work_in(operation->entry, spent);
    if (batched)
        work = batched * consumer.usual_work;
    else if (operation->batch_key)
        consumer.usual_work = (7 * consumer.usual_work + work) / 8;
    POKE(consumer.working, consumer.working + work);
    POKE(consumer.blocked, consumer.blocked + excess(spent, work));
}

/* Runs the operation at `head`, or a batch that begins with it. Returns the next position. */
static uint64_t run(uint64_t head, uint64_t limit, struct borrowed_context *borrowed) {
    struct operation *operation = queue_operation_at(head);
    uint64_t next = head + operation->bytes;
    if (unlikely(!operation->run))
        return next;
    for (size_t offset = 0; next + offset < limit && offset < READ_AHEAD; offset += LINE)
        __builtin_prefetch(queue_operation_at(next + offset));
    POKE(segment->oldest_queued_ticks, operation->time);
    struct submitted batch = {0};
    if (likely(!failure_discards(operation))) {
        uint64_t start = ticks_now();
        int result = make_current(operation->context, borrowed);
        if (likely(result == CUDA_SUCCESS) && operation->batch_key && next < limit)
            batch = features_submit(head, limit);
        if (likely(result == CUDA_SUCCESS) && !batch.count)
            result = operation->run(operation);
        account(operation, batch.count, excess(ticks_now(), start));
        if (unlikely(result != CUDA_SUCCESS))
            failure_raise(operation, result);
    }
    POKE(segment->operations_submitted, consumer.operation_count += larger(batch.count, 1));
    return batch.count ? batch.end : next;
}

bool queue_submit(uint64_t position, struct borrowed_context *borrowed) {
    if (PEEK(progress.is_claimed))
        return false;
    /* A signal handler on this thread must see the flag whenever the thread has the claim. */
    self.is_submitting = true;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (__atomic_exchange_n(&progress.is_claimed, 1, __ATOMIC_ACQUIRE)) {
        self.is_submitting = false;
        return false;
    }
    uint64_t head = PEEK(progress.head), limit = position;
    while (head < position && !PEEK(waiters.is_abandoned)) {
        /* A longer view of the backlog allows longer batches. */
        if (limit - head > FRESH_VIEW_FROM && limit - head < FRESH_VIEW_UNTIL)
            limit = queue_tail();
        head = run(head, limit, borrowed);
        __atomic_store_n(&progress.head, head, __ATOMIC_RELEASE);
    }
    __atomic_store_n(&progress.is_claimed, 0, __ATOMIC_RELEASE);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    self.is_submitting = false;
    return true;
}

/* The submit thread may be asleep, or held up by a lock that this thread has. */
static void submit_from_this_thread(uint64_t position) {
    if (PEEK(progress.is_claimed))
        return;
    struct borrowed_context borrowed = {current_context(), contexts_generation(), false};
    queue_submit(position, &borrowed);
    if (borrowed.is_pushed)
        driver.cuCtxPopCurrent_v2(NULL);
}

static bool wait_for(uint64_t position, uint64_t patience) {
    if (!queue_is_pending(position))
        return true;
    bool must_finish = patience == UINT64_MAX;
    unsigned lag = options()->lag_microseconds, rounds = 0;
    uint64_t grace = lag ? ticks_in_microseconds(lag + LAG_GRACE_MICROSECONDS) : 0;
    uint64_t start = ticks_now(), moved = start, seen = queue_head();
    for (uint64_t head = seen; head < position && !PEEK(waiters.is_abandoned);
         head = queue_head()) {
        uint64_t now = ticks_now();
        if (head != seen) {
            seen = head;
            moved = now;
            rounds = 0;
        } else if (!must_finish && excess(now, moved) > patience) {
            POKE(waiters.stuck_head, head);
            break;
        }
        /* A thread that need not wait must not risk getting stuck in another's launch. */
        if (must_finish && excess(now, moved) >= grace)
            submit_from_this_thread(position);
        /* Each look at the head costs the submitter a cache miss. */
        if (position - head > FAR_BEHIND_BYTES && rounds < FAR_BEHIND_LOOKS)
            spin_until(now + ticks_in_microseconds(FAR_BEHIND_MICROSECONDS));
        back_off(&rounds);
    }
    uint64_t waited = excess(ticks_now(), start);
    ADD(waiters.waiting, waited);
    ADD(segment->counters.drains, 1);
    ADD(segment->counters.drain_ticks, waited);
    return !queue_is_pending(position);
}

void queue_wait(uint64_t position) { wait_for(position, UINT64_MAX); }

bool queue_wait_unless_stuck(uint64_t position, uint64_t microseconds) {
    bool is_known_stuck =
        microseconds <= STUCK_MICROSECONDS && PEEK(waiters.stuck_head) == queue_head();
    return wait_for(position, is_known_stuck ? 0 : ticks_in_microseconds(microseconds));
}

void queue_abandon(void) { POKE(waiters.is_abandoned, true); }

void queue_abandon_submitting(void) {
    queue_abandon();
    self.is_submitting = false;
    if (queue_is_pending(queue_tail()))
        failure_at_exit();
}

struct queue_costs queue_costs(void) {
    return (struct queue_costs){PEEK(consumer.working), PEEK(consumer.blocked),
                                PEEK(waiters.waiting), producer.wake_ups};
}
