/* Counts and logs the program's operations, and keeps the agent's own out of the job's records. */
#include "features/graphs/calls.h"

#include <string.h>

#include "base/lock.h"
#include "base/options.h"
#include "calls/call.h"
#include "calls/handlers.h"
#include "features/graphs/graphs.h"
#include "features/graphs/log.h"
#include "features/graphs/own_work.h"
#include "features/graphs/replays.h"
#include "features/graphs/transfers.h"

static __thread unsigned launches_by_thread;

static int pass_on(struct entry *entry, word *args) { return call_inner(APEX_GRAPHS, entry, args); }

static int run_unrecorded(struct entry *entry, word *args) {
    return call_inline(entry, args, ORDER(AFTER_EVERYTHING)).result;
}

static int launch_for_program(struct entry *entry, word *args) {
    launches_by_thread++;
    graphs_count_launches(1);
    return pass_on(entry, args);
}

static COLD void note_launch(const struct entry *entry, const struct launch *launch,
                             bool is_captured) {
    lock();
    const struct signature *signature = signature_of(launch->function);
    if (is_logging())
        log_launch(entry, launch, signature);
    if (is_captured)
        replays_note_kernel(signature ? signature->subject : 0);
    unlock();
}

static void note_other(const struct entry *entry, CUstream stream) {
    if (is_logging())
        log_call(entry, stream, APEX_LOGGED_OTHER, NULL);
    if (is_own_capture(stream)) {
        lock();
        replays_note_other();
        unlock();
    }
}

static int launch(struct entry *entry, word *args) {
    if (unlikely(!args[0]))
        return pass_on(entry, args);
    struct launch launch = entry->kind == CLASS_launch_cooperative ? launch_read_plain(args, false)
                                                                   : launch_read(entry, args);
    CUstream stream = stream_named(entry, launch.config.hStream);
    bool is_own = is_own_work(stream);
    int result = is_own ? own_call(run_unrecorded, entry, args) : launch_for_program(entry, args);
    if (unlikely(result != CUDA_SUCCESS))
        note_other(entry, stream);
    else if (unlikely(is_own || is_logging()))
        note_launch(entry, &launch, is_own_capture(stream));
    return result;
}

static int transfer(struct entry *entry, word *args) {
    CUstream stream = stream_of(entry, args);
    bool is_fill = entry->kind == CLASS_memset || entry->kind == CLASS_other_memset;
    bool is_own = is_own_work(stream);
    /* Asking the driver about the memory would cost more than queueing the call. */
    if (!is_own && !is_logging() && (is_fill || strstr(entry->function->name, "DtoD")))
        return launch_for_program(entry, args);
    uint64_t what[4];
    bool is_plain = (is_fill ? describe_fill : describe_copy)(entry, args, what);
    if (!is_own && !is_plain && !is_fill)
        ADD(agent.waits, 1);
    int result = is_own ? own_call(run_unrecorded, entry, args) : launch_for_program(entry, args);
    if (!is_plain || result != CUDA_SUCCESS)
        note_other(entry, stream);
    else if (is_logging())
        log_call(entry, stream, is_fill ? APEX_LOGGED_FILL : APEX_LOGGED_COPY, what);
    return result;
}

/* One that runs inline is counted by its launches. */
static int multiply(struct entry *entry, word *args) {
    if (is_own_work(NULL))
        return run_unrecorded(entry, args);
    unsigned launches = launches_by_thread;
    uint64_t position = self.last_queued;
    int status = pass_on(entry, args);
    if (self.last_queued != position && launches_by_thread == launches)
        graphs_count_launches(1);
    return status;
}

static int synchronize(struct entry *entry, word *args) {
    CUstream stream = stream_of(entry, args);
    note_other(entry, stream);
    if (is_own_work(stream))
        return run_unrecorded(entry, args);
    ADD(agent.waits, 1);
    return pass_on(entry, args);
}

/* The shim must follow these, whoever makes them. */
static int other_work(struct entry *entry, word *args) {
    CUstream stream = stream_of(entry, args);
    note_other(entry, stream);
    return is_own_stream(stream) ? own_call(pass_on, entry, args) : pass_on(entry, args);
}

/* In the program's capture it would end `submit`, but the agent launches no graph that has one. */
static int host_function(struct entry *entry, word *args) {
    CUstream stream = stream_of(entry, args);
    note_other(entry, stream);
    return is_own_capture(stream) ? own_call(run_unrecorded, entry, args) : pass_on(entry, args);
}

static int launch_graph(struct entry *entry, word *args) {
    CUstream stream = stream_of(entry, args);
    note_other(entry, stream);
    if (is_own_work(stream))
        return own_call(run_unrecorded, entry, args);
    return is_replay(args[0]) ? replay_launch(entry, args) : pass_on(entry, args);
}

static int between_captures(handler *run, struct entry *entry, word *args) {
    capture_exclude();
    int result = run(entry, args);
    capture_allow();
    return result;
}

static int synchronize_context(struct entry *entry, word *args) {
    return between_captures(synchronize, entry, args);
}

static int work_on_context(struct entry *entry, word *args) {
    return between_captures(other_work, entry, args);
}

static int change_context(struct entry *entry, word *args) {
    return between_captures(pass_on, entry, args);
}

static int begin_capture(struct entry *entry, word *args) {
    if (!is_own_stream(stream_of(entry, args)))
        return work_on_context(entry, args);
    int result = own_capture_begin(entry, args);
    lock();
    if (result == CUDA_SUCCESS)
        replays_note_capture();
    unlock();
    return result;
}

static int end_capture(struct entry *entry, word *args) {
    if (!is_own_stream(stream_of(entry, args)) || entry->function->arity < 2)
        return other_work(entry, args);
    int result = own_capture_end(entry, args);
    const CUgraph *graph = as_pointer(args[1]);
    lock();
    if (result == CUDA_SUCCESS && graph)
        replays_note_graph(*graph);
    unlock();
    return result;
}

/* With APEX_GRAPHS=always, the agent is woken before the first launch. */
static int use_context(struct entry *entry, word *args) {
    int result = pass_on(entry, args);
    if (result == CUDA_SUCCESS && !PEEK(agent.launches))
        graphs_count_launches(0);
    return result;
}

static handler *const handlers[CLASS_COUNT] = {
    [CLASS_launch] = launch,
    [CLASS_launch_ex] = launch,
    [CLASS_launch_cooperative] = launch,
    [CLASS_memset] = transfer,
    [CLASS_other_memset] = transfer,
    [CLASS_device_copy] = transfer,
    [CLASS_copy] = transfer,
    [CLASS_peer_copy] = transfer,
    [CLASS_matmul] = multiply,
    [CLASS_stream_sync] = synchronize,
    [CLASS_event_sync] = synchronize,
    [CLASS_context_sync] = synchronize_context,
    [CLASS_event_record] = other_work,
    [CLASS_event_wait] = other_work,
    [CLASS_stream_work] = other_work,
    [CLASS_stream_attribute] = other_work,
    [CLASS_ordered_alloc] = other_work,
    [CLASS_free] = other_work,
    [CLASS_texture_binding] = other_work,
    [CLASS_unknown] = other_work,
    [CLASS_host_function] = host_function,
    [CLASS_stream_callback] = host_function,
    [CLASS_graph_launch] = launch_graph,
    [CLASS_capture_begin] = begin_capture,
    [CLASS_capture_end] = end_capture,
    [CLASS_context_work] = work_on_context,
    [CLASS_context_event] = work_on_context,
    [CLASS_barrier] = work_on_context,
    [CLASS_plain_free] = change_context,
    [CLASS_array_destroy] = change_context,
    [CLASS_unmap] = change_context,
    [CLASS_unload] = change_context,
    [CLASS_library_unload] = change_context,
    [CLASS_context_destroy] = change_context,
    [CLASS_primary_reset] = change_context,
    [CLASS_primary_retain] = use_context,
    [CLASS_context_create] = use_context,
    [CLASS_plain_alloc] = use_context,
    [CLASS_alloc] = use_context,
};

handler *graphs_wrap(const struct function *function) {
    const char *name = function->name;
    if (!feature_is_wanted(APEX_GRAPHS))
        return NULL;
    if (function->kind == CLASS_graph_kernel && strstr(name, "Instantiate"))
        return replay_instantiate;
    if (strcmp(name, "cuGraphDestroy") == 0 || strcmp(name, "cuGraphExecDestroy") == 0)
        return replay_destroy;
    return handlers[function->kind];
}
