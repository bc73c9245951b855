/* Kernel launches. A launch is queued once the same shape has succeeded inline. */
#include "calls/launch.h"

#include "base/lock.h"
#include "calls/attributes.h"
#include "calls/call.h"
#include "calls/events.h"
#include "calls/handlers.h"
#include "queue/exhaustion.h"
#include "queue/gate.h"
#include "queue/launches.h"
#include "record/segment.h"
#include "record/trace.h"
#include "state/contexts.h"
#include "state/driver.h"

/* Reading the clock again costs a sixth of a queued launch, so few are timed. Prime, so that it
 * does not keep landing on the same launch of a loop. */
enum { TIMED_ONE_IN = 13 };

static inline bool take_timing_turn(void) {
    if (likely(self.launches_until_timed-- > 0))
        return false;
    self.launches_until_timed = TIMED_ONE_IN - 1;
    return true;
}

static int run_launch(struct operation *operation) {
    return call_queued(operation->entry, ((struct queued_launch *)operation)->copy.args);
}

static struct apex_record record_of(const struct launch *launch, const struct kernel *kernel,
                                    CUstream stream, uint64_t time) {
    const CUlaunchConfig *config = &launch->config;
    return (struct apex_record){.time = time,
                                .object = (word)stream,
                                .amount =
                                    (word)config->gridDimX * config->gridDimY * config->gridDimZ,
                                .subject = kernel ? kernel->subject : 0};
}

/* Needs the lock. Returns APEX_ACTIVE if the launch is now queued. */
static inline enum apex_reason try_to_queue(struct entry *entry, const word *args,
                                            const struct launch *launch, struct target target,
                                            uint64_t start) {
    enum apex_reason reason = gate_reason_for(target);
    if (unlikely(reason))
        return reason;
    struct kernel *kernel = kernel_find(launch->function);
    if (unlikely(!kernel || !kernel->parameters || self.watcher))
        return APEX_FIRST_USE;
    prefetch_for_write(&segment->names[kernel->subject]);
    struct shape shape = launch_shape(launch, kernel, target.context);
    if (unlikely(!shape.key))
        return APEX_UNUSUAL_CALL;
    if (unlikely(kernel->family->is_set_by_library_calls ||
                 (shape.key != kernel->recent_shape && !kernels_recall(shape.key))))
        return APEX_FIRST_USE;
    kernel->recent_shape = shape.key;
    struct queued_launch *queued =
        queue_reserve(target, sizeof *queued + shape.stored_bytes, &reason);
    if (unlikely(!queued))
        return reason;
    launch_copy(&queued->copy, queued->storage, entry->kind == CLASS_launch ? args : NULL, launch,
                kernel->parameters);
    queued->stream = target.stream;
    queued->value_bytes =
        kernel->parameters->stored_bytes - kernel->parameters->count * (uint32_t)sizeof(void *);
    queued->is_function = kernel->parameters->is_function;
    if (!launch->extra && !launch->config.numAttrs)
        queued->operation.batch_key = shape.key;
    kernel->family->last_use = queue_commit(&queued->operation, entry, run_launch, start);
    struct apex_record record = record_of(launch, kernel, target.stream, start);
    payoff_note_queued(start);
    if (take_timing_turn()) {
        record.duration = excess(ticks_now(), start);
        segment->counters.deferred_cost[cost_bucket(record.duration)]++;
    }
    trace_launch(record, APEX_ACTIVE);
    return APEX_ACTIVE;
}

/* Needs the lock, and may let go of it meanwhile. */
static const struct kernel *note_kernel_and_device(CUfunction function, CUcontext context) {
    static CUcontext noted_context;
    const struct kernel *kernel = kernel_find(function);
    if (likely(kernel && context == noted_context) || is_capturing())
        return kernel;
    unlock();
    kernel_learn_name(function);
    CUdevice device = current_device();
    lock();
    noted_context = context;
    if ((unsigned)device < APEX_MAX_DEVICES)
        segment->counters.devices_used |= (uint64_t)1 << device;
    return kernel_find(function);
}

static COLD void learn_shape(const struct launch *launch, struct target target, uint64_t version) {
    stream_learn(target);
    kernel_learn_name(launch->function);
    lock();
    const struct kernel *kernel = kernel_find(launch->function);
    if (kernel && !kernel->parameters && !is_capturing()) {
        unlock();
        kernel_learn_parameters(launch->function);
        lock();
        kernel = kernel_find(launch->function);
    }
    if (kernel && kernel->parameters && version && version == kernels_version() &&
        !is_capturing()) {
        kernels_remember(launch_shape(launch, kernel, target.context).key, true);
        struct family *family = kernel->family;
        family->most_shared = (unsigned)larger(family->most_shared, launch->config.sharedMemBytes);
    }
    unlock();
}

/* Needs the lock. What an inline launch depends on, whichever stream it is on. */
static uint64_t dependency_of(const struct launch *launch) {
    const struct kernel *kernel = kernel_find(launch->function);
    uint64_t position = events_last_use_by_launch(&launch->config);
    return larger(position, attributes_last_change(kernel ? kernel->family : NULL,
                                                   launch->config.sharedMemBytes));
}

static void record_inline(const struct call *call, const struct launch *launch,
                          struct target target, enum apex_reason reason) {
    lock();
    const struct kernel *kernel = note_kernel_and_device(launch->function, target.context);
    struct apex_record record = record_of(launch, kernel, target.stream, call->start);
    record.duration = excess(call->end, call->start);
    trace_launch(record, call->passed_queue ? APEX_SUBMITTER_STUCK : reason);
    if (unlikely(self.watcher))
        self.watcher->note_launch(launch->function, &record);
    segment->counters.inline_cost[cost_bucket(record.duration)]++;
    if (target.stream == CU_STREAM_PER_THREAD || call->entry->kind == CLASS_launch_cooperative)
        payoff_note_barrier(call);
    else
        payoff_note_inline(call, target.stream);
    payoff_unlock_and_review(call->end);
}

/* The slow path. */
static __attribute__((noinline)) FLATTEN int launch_inline(struct entry *entry, const word *args,
                                                           const struct launch *launch,
                                                           struct target target,
                                                           enum apex_reason reason) {
    struct order order = ORDER(AFTER_STREAM, target.stream);
    uint64_t version = 0;
    if (reason == APEX_FIRST_USE || queue_is_pending(queue_tail())) {
        lock();
        version = kernels_version();
        order.position = dependency_of(launch);
        unlock();
    }
    struct call call = call_inline(entry, args, order);
    if (unlikely(call.result != CUDA_SUCCESS))
        return call.result;
    if (reason == APEX_FIRST_USE)
        learn_shape(launch, target, version);
    record_inline(&call, launch, target, reason);
    return CUDA_SUCCESS;
}

/* The fast path. */
static inline int launch_kernel(struct entry *entry, const word *args,
                                const struct launch *launch) {
    features_launch();
    struct target target = {current_context(), stream_named(entry, launch->config.hStream)};
    enum apex_reason reason = gate_reason();
    if (!reason) {
        uint64_t start = ticks_now();
        queue_expect_commit();
        lock();
        reason = try_to_queue(entry, args, launch, target, start);
        if (likely(!reason)) {
            payoff_unlock_and_review(start);
            return CUDA_SUCCESS;
        }
        unlock();
    }
    return launch_inline(entry, args, launch, target, reason);
}

FLATTEN int on_launch(struct entry *entry, word *args) {
    struct launch launch = launch_read_plain(args, true);
    return launch_kernel(entry, args, &launch);
}

FLATTEN int on_launch_ex(struct entry *entry, word *args) {
    if (unlikely(!args[0]))
        return on_barrier(entry, args);
    struct launch launch = launch_read_extended(args);
    return launch_kernel(entry, args, &launch);
}

int on_launch_cooperative(struct entry *entry, word *args) {
    struct launch launch = launch_read_plain(args, false);
    struct target target = {current_context(), stream_of(entry, args)};
    return launch_inline(entry, args, &launch, target,
                         gate_reason() ? gate_reason() : APEX_UNUSUAL_CALL);
}

/* Checks kernels against their attributes as they are now. */
int on_graph_kernel(struct entry *entry, word *args) {
    lock();
    uint64_t position = attributes_last_change(NULL, INT64_MAX);
    unlock();
    return call_barrier(entry, args, ORDER(AFTER_NOTHING, NULL, position));
}

struct call call_graph_inline(struct entry *entry, const word *args) {
    lock();
    /* Its nodes may wait for events, and run kernels whose attributes are changing. */
    uint64_t position =
        larger(events_last_use_by_graphs(), attributes_last_change(NULL, INT64_MAX));
    unlock();
    return call_inline(entry, args, ORDER(AFTER_STREAM, stream_of(entry, args), position));
}

int on_graph_launch(struct entry *entry, word *args) {
    struct call call = call_graph_inline(entry, args);
    lock();
    segment->counters.graph_launches += call.result == CUDA_SUCCESS;
    call_record(&call, APEX_RECORD_GRAPH, args[0], 0);
    payoff_note_wait(&call);
    unlock();
    return call.result;
}
