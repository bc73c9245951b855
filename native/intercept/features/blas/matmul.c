/* Whole cuBLAS and cuBLASLt matrix calls. Each shape first runs inline, watched, and is queued from
 * then on if it succeeded and did nothing but put work on its stream. */
#include <string.h>

#include "base/lock.h"
#include "calls/call.h"
#include "features/blas/arguments.h"
#include "features/blas/blas.h"
#include "queue/exit.h"
#include "queue/gate.h"
#include "queue/queue.h"
#include "record/segment.h"
#include "record/status.h"
#include "record/trace.h"
#include "state/driver.h"
#include "state/kernels.h"

enum { MAX_LAUNCHES = 4, MAX_KERNELS = 16 };
/* The first run of a shape usually loads a module. */
enum { MAX_WATCHED_RUNS = 3 };

struct known_matmul {
    bool can_be_queued;
    uint8_t watched_runs, launch_count;
    /* Recorded when the call is queued, so that the ring keeps the program's order. */
    struct {
        uint32_t subject, blocks;
    } launches[MAX_LAUNCHES];
};

struct watched_matmul {
    struct call_watcher watcher;
    struct known_matmul outcome;
    CUstream stream;
    size_t kernel_count;
    void *kernels[MAX_KERNELS];
};

struct queued_matmul {
    struct operation operation;
    uint32_t launch_count;
    struct matmul_copy copy;
};

static uint32_t launches_seen SUBMITTER_WRITES; /* by whichever thread is submitting */

static void note_kernel(struct watched_matmul *watched, void *kernel) {
    if (watched->kernel_count < MAX_KERNELS)
        watched->kernels[watched->kernel_count++] = kernel;
    else
        watched->outcome.can_be_queued = false;
}

static void note_launch(void *kernel, const struct apex_record *record) {
    struct watched_matmul *watched = (struct watched_matmul *)self.watcher;
    struct known_matmul *outcome = &watched->outcome;
    note_kernel(watched, kernel);
    if (outcome->launch_count == MAX_LAUNCHES || as_pointer(record->object) != watched->stream) {
        outcome->can_be_queued = false;
        return;
    }
    outcome->launches[outcome->launch_count].subject = record->subject;
    outcome->launches[outcome->launch_count++].blocks = (uint32_t)record->amount;
}

static void note_call(const struct entry *entry, const word *args) {
    struct watched_matmul *watched = (struct watched_matmul *)self.watcher;
    const char *signature = entry->function->signature;
    switch (entry->kind) {
    case CLASS_attribute_set:
        note_kernel(watched, as_pointer(args[strcspn(signature, "f")]));
        break;
    case CLASS_memset:
    case CLASS_other_memset:
    case CLASS_device_copy:
    case CLASS_event_record:
    case CLASS_event_wait:
        watched->outcome.can_be_queued &= stream_of(entry, args) == watched->stream;
        break;
    case CLASS_launch:
    case CLASS_launch_ex:
    case CLASS_attribute_get:
    case CLASS_occupancy:
    case CLASS_event_query:
    case CLASS_stream_query:
    case CLASS_primary_state:
    case CLASS_pointer_query:
    case CLASS_image_look_up:
        break;
    default:
        watched->outcome.can_be_queued = false;
    }
}

void matmul_note_queued_call(const struct entry *entry) {
    switch (entry->kind) {
    case CLASS_launch:
    case CLASS_launch_ex:
    case CLASS_launch_cooperative:
        launches_seen++;
        break;
    /* No watched run did this, and it outdates what APEX knows while later work is already queued.
     */
    case CLASS_plain_free:
    case CLASS_unload:
    case CLASS_library_unload:
    case CLASS_unknown:
    case CLASS_capture_begin:
    case CLASS_host_function:
    case CLASS_stream_callback:
    case CLASS_stream_destroy:
    case CLASS_context_destroy:
    case CLASS_primary_reset:
        step_aside(APEX_SUBMIT, APEX_BYPASSED, "cuBLAS changed driver state in a queued call");
        break;
    default:
        break;
    }
}

static int run_matmul(struct operation *operation) {
    const struct queued_matmul *queued = (struct queued_matmul *)operation;
    launches_seen = 0;
    /* The program made this call before any capture that has begun since. */
    CUstreamCaptureMode mode = capture_mode_exchange(CU_STREAM_CAPTURE_MODE_RELAXED);
    int status = call_real(operation->entry, queued->copy.args);
    capture_mode_exchange(mode);
    if (unlikely(launches_seen != queued->launch_count) && !self.holds_lock) {
        uint64_t correction = (uint64_t)launches_seen - queued->launch_count;
        lock();
        segment->counters.launches += correction;
        segment->counters.launches_deferred += correction;
        unlock();
    }
    return status;
}

static bool try_to_queue(struct entry *entry, const word *args, const struct matmul_shape *shape,
                         const struct known_matmul *known, struct target target, uint64_t now) {
    enum apex_reason reason;
    struct queued_matmul *queued =
        gate_reason_for(target) ? NULL : queue_reserve(target, sizeof *queued, &reason);
    if (!queued)
        return false;
    queued->launch_count = known->launch_count;
    matmul_copy(&queued->copy, entry, args, shape->scalar_bytes);
    uint64_t position = queue_commit(&queued->operation, entry, run_matmul, now);
    for (size_t i = 0; i < shape->object_count; i++)
        shape->objects[i]->last_use = position;
    for (size_t i = 0; i < known->launch_count; i++)
        trace_launch((struct apex_record){.time = now,
                                          .object = (word)target.stream,
                                          .amount = known->launches[i].blocks,
                                          .subject = known->launches[i].subject},
                     APEX_ACTIVE);
    segment->counters.blas_deferred++;
    payoff_note_queued(now);
    return true;
}

/* Needs the lock. */
static void conclude(struct watched_matmul *watched, word key) {
    for (size_t i = 0; i < watched->kernel_count; i++)
        watched->outcome.can_be_queued &= kernel_find(watched->kernels[i]) != NULL;
    for (size_t i = 0; watched->outcome.can_be_queued && i < watched->kernel_count; i++)
        kernel_find(watched->kernels[i])->family->is_set_by_library_calls = true;
    struct known_matmul *known = blas_remember(key, sizeof *known);
    if (known)
        *known = watched->outcome;
}

/* Called with the lock, which it releases. The call is timed whole, rather than by its launches.
 */
static int run_watched(struct entry *entry, const word *args, word key, struct target target,
                       uint8_t watched_runs) {
    struct watched_matmul watched = {{note_call, note_launch},
                                     {.can_be_queued = true, .watched_runs = watched_runs + 1},
                                     .stream = target.stream};
    uint64_t generation = blas_generation();
    unlock();
    blas_wait_for(args[0]);
    self.watcher = &watched.watcher;
    struct call call = call_inline(entry, args, ORDER(AFTER_STREAM, target.stream));
    self.watcher = NULL;
    if (key && call.result == 0) {
        stream_learn(target);
        exit_drain_first();
    }
    lock();
    if (key && call.result == 0 && generation == blas_generation() && !gate_reason())
        conclude(&watched, key);
    payoff_note_inline(&call, target.stream);
    unlock();
    return call.result;
}

/* Called with the lock, which it releases. */
static int run_unqueued(struct entry *entry, const word *args, const struct matmul_shape *shape,
                        const struct known_matmul *known, struct target target) {
    if (shape->key && target.stream != CU_STREAM_PER_THREAD) {
        if (gate_is_shut_by_verdict())
            return run_watched(entry, args, 0, target, 0);
        if (!gate_reason() &&
            (!known || (!known->can_be_queued && known->watched_runs < MAX_WATCHED_RUNS)))
            return run_watched(entry, args, shape->key, target, known ? known->watched_runs : 0);
    }
    unlock();
    /* Its launches are queued, or not, one by one. */
    blas_wait_for(args[0]);
    return call_real(entry, args);
}

int on_matmul(struct entry *entry, word *args) {
    uint64_t now = ticks_now();
    queue_expect_commit();
    CUcontext context = current_context();
    lock();
    segment->counters.blas_calls++;
    struct matmul_shape shape = has_stepped_aside(APEX_BLAS) ? (struct matmul_shape){0}
                                                             : matmul_shape(entry, args, context);
    struct target target = {context, shape.stream};
    const struct known_matmul *known = blas_recall(shape.key);
    if (!known || !known->can_be_queued || !try_to_queue(entry, args, &shape, known, target, now))
        return run_unqueued(entry, args, &shape, known, target);
    payoff_unlock_and_review(now);
    return 0;
}
