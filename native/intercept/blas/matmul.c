/* Whole cuBLAS and cuBLASLt matrix calls. Each shape has a trial inline, and is queued from then on
 * if it succeeded and did nothing but put work on its stream. */
#include "blas/matmul.h"

#include <string.h>

#include "blas/arguments.h"
#include "blas/objects.h"
#include "core/call.h"
#include "core/gate.h"
#include "core/lock.h"
#include "core/process.h"
#include "core/trace.h"
#include "driver/driver.h"
#include "driver/kernels.h"
#include "driver/streams.h"

enum { MAX_LAUNCHES = 4, MAX_KERNELS = 16 };
/* The first trial of a shape usually loads a module. */
enum { MAX_TRIALS = 3 };

struct known_matmul {
    bool can_be_queued;
    uint8_t trials, launch_count;
    /* Recorded when the call is queued, so that the ring keeps the program's order. */
    struct {
        uint32_t subject, blocks;
    } launches[MAX_LAUNCHES];
};

struct matmul_trial {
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

static void note_kernel(struct matmul_trial *trial, void *kernel) {
    if (trial->kernel_count < MAX_KERNELS)
        trial->kernels[trial->kernel_count++] = kernel;
    else
        trial->outcome.can_be_queued = false;
}

__attribute__((noinline)) void matmul_note_launch(void *kernel, const struct apex_record *record) {
    struct known_matmul *outcome = &self.trial->outcome;
    note_kernel(self.trial, kernel);
    if (outcome->launch_count == MAX_LAUNCHES || as_pointer(record->object) != self.trial->stream) {
        outcome->can_be_queued = false;
        return;
    }
    outcome->launches[outcome->launch_count].subject = record->subject;
    outcome->launches[outcome->launch_count++].blocks = (uint32_t)record->amount;
}

void matmul_note_trial_call(const struct entry *entry, const word *args) {
    struct matmul_trial *trial = self.trial;
    const char *signature = entry->function->signature;
    switch (entry->kind) {
    case CLASS_attribute_set:
        note_kernel(trial, as_pointer(args[strcspn(signature, "f")]));
        break;
    case CLASS_memset:
    case CLASS_other_memset:
    case CLASS_device_copy:
    case CLASS_event_record:
    case CLASS_event_wait:
        trial->outcome.can_be_queued &= stream_of(entry, args) == trial->stream;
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
        trial->outcome.can_be_queued = false;
    }
}

void matmul_note_queued_call(const struct entry *entry) {
    switch (entry->kind) {
    case CLASS_launch:
    case CLASS_launch_ex:
    case CLASS_launch_cooperative:
        launches_seen++;
        break;
    /* No trial did this, and it outdates what APEX knows while later work is already queued. */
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
                         const struct known_matmul *known, struct lane lane, uint64_t now) {
    enum apex_reason reason;
    struct queued_matmul *queued =
        lane_reason(lane) ? NULL : queue_reserve(lane, sizeof *queued, &reason);
    if (!queued)
        return false;
    queued->launch_count = known->launch_count;
    matmul_copy(&queued->copy, entry, args, shape->scalar_bytes);
    uint64_t position = queue_commit(&queued->operation, entry, run_matmul, now);
    for (size_t i = 0; i < shape->object_count; i++)
        blas_note_use(shape->objects[i], position);
    for (size_t i = 0; i < known->launch_count; i++)
        trace_launch((struct apex_record){.time = now,
                                          .object = (word)lane.stream,
                                          .amount = known->launches[i].blocks,
                                          .subject = known->launches[i].subject},
                     APEX_ACTIVE);
    segment->counters.blas_deferred++;
    judge_deferred(now);
    return true;
}

/* Needs the lock. */
static void conclude(struct matmul_trial *trial, word key) {
    for (size_t i = 0; i < trial->kernel_count; i++)
        trial->outcome.can_be_queued &= kernel_find(trial->kernels[i]) != NULL;
    for (size_t i = 0; trial->outcome.can_be_queued && i < trial->kernel_count; i++)
        kernel_find(trial->kernels[i])->family->is_shared_with_blas = true;
    struct known_matmul *known = blas_remember(key, sizeof *known);
    if (known)
        *known = trial->outcome;
}

/* Called with the lock, which it releases. The call is judged whole, rather than by its launches.
 */
static int run_trial(struct entry *entry, const word *args, word key, struct lane lane,
                     uint8_t trials) {
    struct matmul_trial trial = {{.can_be_queued = true, .trials = trials + 1},
                                 .stream = lane.stream};
    uint64_t generation = blas_generation();
    unlock();
    blas_wait_for(args[0]);
    self.trial = &trial;
    struct call call = call_inline(entry, args, ORDER(AFTER_STREAM, lane.stream));
    self.trial = NULL;
    if (key && call.result == 0) {
        lane_learn(lane);
        process_drain_first_at_exit();
    }
    lock();
    if (key && call.result == 0 && generation == blas_generation() && !gate_reason())
        conclude(&trial, key);
    judge_inline(&call, lane.stream);
    unlock();
    return call.result;
}

/* Called with the lock, which it releases. */
static int run_unqueued(struct entry *entry, const word *args, const struct matmul_shape *shape,
                        const struct known_matmul *known, struct lane lane) {
    if (shape->key && lane.stream != CU_STREAM_PER_THREAD) {
        if (gate_is_judged_shut())
            return run_trial(entry, args, 0, lane, 0);
        if (!gate_reason() && (!known || (!known->can_be_queued && known->trials < MAX_TRIALS)))
            return run_trial(entry, args, shape->key, lane, known ? known->trials : 0);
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
    struct lane lane = {context, shape.stream};
    const struct known_matmul *known = blas_recall(shape.key);
    if (!known || !known->can_be_queued || !try_to_queue(entry, args, &shape, known, lane, now))
        return run_unqueued(entry, args, &shape, known, lane);
    judge_unlock(now);
    return 0;
}
