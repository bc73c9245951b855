/* Kernel launches. A launch is queued once the same shape has succeeded inline. */
#include <string.h>

#include "blas/matmul.h"
#include "core/activity.h"
#include "core/call.h"
#include "core/failure.h"
#include "core/gate.h"
#include "core/lock.h"
#include "core/trace.h"
#include "driver/captures.h"
#include "driver/driver.h"
#include "driver/events.h"
#include "driver/gpu_time.h"
#include "driver/kernels.h"
#include "driver/launch.h"
#include "driver/streams.h"
#include "host/placement.h"

/* Reading the clock again costs a sixth of a queued launch, so few are timed. Prime, so that it
 * does not keep landing on the same launch of a loop. */
enum { TIMED_ONE_IN = 13 };

static inline bool is_time_to_time(void) {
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
                                            const struct launch *launch, struct lane lane,
                                            uint64_t start) {
    enum apex_reason reason = lane_reason(lane);
    if (unlikely(reason))
        return reason;
    struct kernel *kernel = kernel_find(launch->function);
    if (unlikely(!kernel || !kernel->parameters || self.trial))
        return APEX_FIRST_USE;
    prefetch_for_write(&segment->names[kernel->subject]);
    struct shape shape = launch_shape(launch, kernel, lane.context);
    if (unlikely(!shape.key))
        return APEX_UNUSUAL_CALL;
    if (unlikely(kernel->family->is_shared_with_blas ||
                 (shape.key != kernel->recent_shape && !kernels_recall(shape.key))))
        return APEX_FIRST_USE;
    kernel->recent_shape = shape.key;
    struct queued_launch *queued =
        queue_reserve(lane, sizeof *queued + shape.stored_bytes, &reason);
    if (unlikely(!queued))
        return reason;
    launch_copy(&queued->copy, queued->storage, entry->kind == CLASS_launch ? args : NULL, launch,
                kernel->parameters);
    queued->stream = lane.stream;
    queued->value_bytes =
        kernel->parameters->stored_bytes - kernel->parameters->count * (uint32_t)sizeof(void *);
    queued->is_function = kernel->parameters->is_function;
    if (!launch->extra && !launch->config.numAttrs)
        queued->operation.batch_key = shape.key;
    kernel->family->last_use = queue_commit(&queued->operation, entry, run_launch, start);
    struct apex_record record = record_of(launch, kernel, lane.stream, start);
    judge_deferred(start);
    if (is_time_to_time()) {
        record.duration = excess(ticks_now(), start);
        segment->counters.deferred_cost[cost_bucket(record.duration)]++;
    }
    trace_launch(record, APEX_ACTIVE);
    return APEX_ACTIVE;
}

static CUcontext noted_context;

/* Lets go of the lock meanwhile. */
static COLD void note_kernel_and_device(CUfunction function) {
    unlock();
    kernel_learn_name(function);
    CUdevice device = current_device();
    CUcontext context = current_context();
    lock();
    noted_context = context;
    if ((unsigned)device < APEX_MAX_DEVICES)
        segment->counters.devices_used |= (uint64_t)1 << device;
}

/* Needs the lock, and may let go of it meanwhile. */
static const struct kernel *kernel_noted(CUfunction function, bool is_new_context) {
    const struct kernel *kernel = kernel_find(function);
    if (likely(kernel && !is_new_context) || is_capturing())
        return kernel;
    note_kernel_and_device(function);
    return kernel_find(function);
}

static void learn_shape(const struct launch *launch, struct lane lane, uint64_t version) {
    lane_learn(lane);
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
        kernels_remember(launch_shape(launch, kernel, lane.context).key, true);
        struct family *family = kernel->family;
        family->most_shared = (unsigned)larger(family->most_shared, launch->config.sharedMemBytes);
    }
    unlock();
}

/* Needs the lock. What an inline launch depends on, whichever stream it is on. */
static uint64_t dependency_of(const struct launch *launch) {
    const struct kernel *kernel = kernel_find(launch->function);
    uint64_t position = events_last_use_by_launch(&launch->config);
    return larger(position, kernels_last_change(kernel ? kernel->family : NULL,
                                                launch->config.sharedMemBytes));
}

/* Needs the lock. Lets the thread's next few launches take launch_lightly(). */
static void allow_light_launches(struct entry *entry) {
    /* A hook in front of the handler has to see every launch. */
    if (entry->handle != on_launch || entry->is_screened || !self.depth || !gate_reason() ||
        PEEK(failure_error) || queue_is_pending(queue_tail()) || !judge_can_miss(TIMED_ONE_IN - 1))
        return;
    self.light_launches = (int)gpu_time_pass_over(TIMED_ONE_IN - 1);
    self.light_tail = queue_tail();
    self.light_entry = self.light_launches ? entry : NULL;
    self.launches_until_timed = 0;
}

/* An untimed call has no end, and is not judged. */
static void record_inline(const struct call *call, const struct launch *launch, CUstream stream,
                          enum apex_reason reason) {
    bool is_timed = call->end;
    CUcontext context = is_timed ? current_context() : NULL;
    lock();
    const struct kernel *kernel =
        kernel_noted(launch->function, is_timed && context != noted_context);
    struct apex_record record = record_of(launch, kernel, stream, call->start);
    record.duration = excess(call->end, call->start);
    trace_launch(record, call->passed_queue ? APEX_SUBMITTER_STUCK : reason);
    if (unlikely(self.trial))
        matmul_note_launch(launch->function, &record);
    if (!is_timed) {
        unlock();
        return;
    }
    segment->counters.inline_cost[cost_bucket(record.duration)]++;
    if (stream == CU_STREAM_PER_THREAD || call->entry->kind == CLASS_launch_cooperative)
        judge_barrier(call);
    else
        judge_inline(call, stream);
    allow_light_launches(call->entry);
    judge_unlock(call->end);
}

/* Called with the lock, which it releases. */
static __attribute__((noinline)) int launch_inline(struct entry *entry, const word *args,
                                                   const struct launch *launch, struct lane lane,
                                                   enum apex_reason reason) {
    uint64_t version = kernels_version();
    struct order order = ORDER(AFTER_STREAM, lane.stream,
                               queue_is_pending(queue_tail()) ? dependency_of(launch) : 0);
    unlock();
    struct call call = call_inline(entry, args, order);
    if (unlikely(call.result != CUDA_SUCCESS))
        return call.result;
    if (reason == APEX_FIRST_USE)
        learn_shape(launch, lane, version);
    record_inline(&call, launch, lane.stream, reason);
    return CUDA_SUCCESS;
}

/* With the gate shut and the queue empty there is nothing to look up beforehand. */
static inline int launch_directly(struct entry *entry, const word *args,
                                  const struct launch *launch, CUstream stream,
                                  enum apex_reason reason) {
    struct call call = call_untimed(entry, args, ORDER(AFTER_STREAM, stream));
    if (unlikely(call.result != CUDA_SUCCESS))
        return call.result;
    if (judge_is_sitting() || is_time_to_time())
        call.end = ticks_now();
    record_inline(&call, launch, stream, reason);
    return CUDA_SUCCESS;
}

static inline int launch_kernel(struct entry *entry, const word *args,
                                const struct launch *launch) {
    CUstream stream = stream_named(entry, launch->config.hStream);
    if (!has_stepped_aside(APEX_HOST))
        placement_of_launcher();
    enum apex_reason reason = gate_reason();
    if (reason && !queue_is_pending(queue_tail()))
        return launch_directly(entry, args, launch, stream, reason);
    uint64_t start = ticks_now();
    queue_expect_commit();
    struct lane lane = {current_context(), stream};
    lock();
    reason = try_to_queue(entry, args, launch, lane, start);
    if (unlikely(reason))
        return launch_inline(entry, args, launch, lane, reason);
    judge_unlock(start);
    return CUDA_SUCCESS;
}

/* launch_directly() for an untimed cuLaunchKernel, with the arguments left where they are. The
 * driver's code evicts the shim's from the core's caches, so here every instruction counts. */
USED_BY_STUBS FLATTEN int launch_lightly(CUfunction function, unsigned grid_x, unsigned grid_y,
                                         unsigned grid_z, unsigned block_x, unsigned block_y,
                                         unsigned block_z, unsigned shared, CUstream stream,
                                         void **parameters, void **extra) {
#define ARGUMENTS                                                                                  \
    function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, parameters, extra
    struct entry *entry = self.light_entry;
    enum apex_reason reason = gate_reason();
    self.light_entry = NULL;
    if (unlikely(!reason || queue_tail() != self.light_tail || !thread_takes_fast_paths()))
        return ((__typeof__(cuLaunchKernel) *)entry_address(entry))(ARGUMENTS);
    unsigned depth = activity_enter();
    uint64_t start = ticks_now();
    uint32_t outer_call = call_enter(entry, start);
    int result = ((__typeof__(cuLaunchKernel) *)entry->real)(ARGUMENTS);
#undef ARGUMENTS
    if (unlikely(result != CUDA_SUCCESS))
        result = call_failed(entry,
                             (word[2 * REGISTER_WORDS]){
                                 (word)function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                 shared, (word)stream, (word)parameters, (word)extra},
                             result);
    call_leave(outer_call);
    activity_note_work();
    if (likely(result == CUDA_SUCCESS)) {
        lock();
        const struct kernel *kernel = kernel_noted(function, false);
        trace_launch((struct apex_record){.time = start,
                                          .object = (word)stream_named(entry, stream),
                                          .amount = (word)grid_x * grid_y * grid_z,
                                          .subject = kernel ? kernel->subject : 0},
                     reason);
        unlock();
    }
    activity_leave(depth);
    self.light_entry = --self.light_launches > 0 ? entry : NULL;
    return result;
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
    struct lane lane = {current_context(), stream_of(entry, args)};
    lock();
    return launch_inline(entry, args, &launch, lane,
                         gate_reason() ? gate_reason() : APEX_UNUSUAL_CALL);
}

/* Checks kernels against their attributes as they are now. */
int on_graph_kernel(struct entry *entry, word *args) {
    lock();
    uint64_t position = kernels_last_change(NULL, INT64_MAX);
    unlock();
    return call_barrier(entry, args, ORDER(AFTER_NOTHING, NULL, position));
}

int on_graph_launch(struct entry *entry, word *args) {
    lock();
    /* Its nodes may wait for events, and run kernels whose attributes are changing. */
    uint64_t position = larger(events_last_use_by_graphs(), kernels_last_change(NULL, INT64_MAX));
    unlock();
    struct call call =
        call_inline(entry, args, ORDER(AFTER_STREAM, stream_of(entry, args), position));
    lock();
    segment->counters.graph_launches += call.result == CUDA_SUCCESS;
    call_record(&call, APEX_RECORD_GRAPH, args[0], 0);
    judge_wait(&call);
    unlock();
    return call.result;
}
