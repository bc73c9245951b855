/* CUDA has the program serialise its calls on one graph, so a twin needs no lock of its own. */
#include "reorder/twins.h"

#include <stdlib.h>

#include "core/gate.h"
#include "core/lock.h"
#include "core/segment.h"
#include "driver/captures.h"
#include "driver/driver.h"
#include "driver/streams.h"
#include "reorder/graph_copy.h"
#include "reorder/reorder.h"
#include "reorder/trial.h"

/* A program that keeps updating a graph would keep paying for copies that never run. */
enum { MAX_COPIES = 4 };

struct twin {
    CUcontext context;
    CUdevice device;
    cuuint64_t flags;
    unsigned copies_left;
    struct graph_copy *copy; /* until the plan has come */
    uint64_t answers_seen;
    struct plan plan;
    struct trial trial;
    CUgraphExec executable;
    uint32_t task_count, resolved;
    /* Launches of one executable never overlap, on any streams. This keeps that true of the two. */
    CUevent finished;
    bool twin_ran_last;
};

static struct spinlock twins_lock;
static struct map twins; /* by the program's executable */

static struct twin *twin_of(word executable) {
    spin_lock(&twins_lock);
    struct twin *twin = as_pointer(map_get(&twins, executable));
    spin_unlock(&twins_lock);
    return twin;
}

/* From here on the program's executable runs. */
static void retire(struct twin *twin) {
    graph_copy_free(twin->copy);
    if (twin->executable)
        driver.cuGraphExecDestroy(twin->executable);
    trial_free(&twin->trial);
    free(twin->plan.head);
    twin->copy = NULL;
    twin->executable = NULL;
    twin->plan = (struct plan){0};
    twin->trial = (struct trial){0};
}

static void free_twin(struct twin *twin) {
    retire(twin);
    if (twin->finished)
        driver.cuEventDestroy_v2(twin->finished);
    free(twin);
}

static void forget(word executable) {
    spin_lock(&twins_lock);
    struct twin *twin = as_pointer(map_remove(&twins, executable));
    spin_unlock(&twins_lock);
    if (twin)
        free_twin(twin);
}

/* Its executable and events went with the context, and their handles may be another's by now. */
static bool free_if_like(word value, void *example) {
    struct twin *twin = as_pointer(value);
    const struct twin *dead = example;
    if (dead->context ? twin->context != dead->context : twin->device != dead->device)
        return false;
    if (twin->copy)
        twin->copy->graph = NULL;
    *twin = (struct twin){.copy = twin->copy, .plan = twin->plan};
    free_twin(twin);
    return true;
}

void twins_forget(CUcontext context, CUdevice device) {
    spin_lock(&twins_lock);
    map_remove_if(&twins, free_if_like, &(struct twin){.context = context, .device = device});
    spin_unlock(&twins_lock);
}

static void begin_study(struct twin *twin, CUgraph graph) {
    twin->answers_seen = UINT64_MAX;
    twin->task_count = twin->resolved = 0;
    if (!twin->copies_left || !reorder_is_on())
        return;
    twin->copies_left--;
    twin->copy = graph_copy_of(graph);
}

int twin_instantiate(struct entry *entry, word *args) {
    int result = handle_by_class(entry, args);
    if (result != CUDA_SUCCESS)
        return result;
    CUgraphExec executable = *(CUgraphExec *)as_pointer(args[0]);
    forget((word)executable);
    struct twin known = {.context = current_context(), .copies_left = MAX_COPIES};
    if (!reorder_is_on() || driver.cuCtxGetDevice(&known.device) ||
        driver.cuGraphExecGetFlags(executable, &known.flags) ||
        known.flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH)
        return result;
    spin_lock(&twins_lock);
    struct twin *twin = map_create_object(&twins, (word)executable, sizeof *twin);
    if (twin)
        *twin = known;
    spin_unlock(&twins_lock);
    if (twin)
        begin_study(twin, as_pointer(args[1]));
    return result;
}

int twin_update(struct entry *entry, word *args) {
    int result = handle_by_class(entry, args);
    struct twin *twin = twin_of(args[0]);
    if (twin)
        retire(twin);
    if (twin && result == CUDA_SUCCESS)
        begin_study(twin, as_pointer(args[1]));
    return result;
}

/* The executable now differs from every graph that APEX can see, also after a whole update. */
int twin_change_node(struct entry *entry, word *args) {
    struct twin *twin = twin_of(args[0]);
    if (twin) {
        retire(twin);
        twin->copies_left = twin->task_count = twin->resolved = 0;
    }
    return handle_by_class(entry, args);
}

int twin_destroy(struct entry *entry, word *args) {
    forget(args[0]);
    return handle_by_class(entry, args);
}

static void ask_when_analysed(struct twin *twin) {
    uint64_t answers = PEEK(segment->answers_written);
    reorder_report(mail_has_reader() ? APEX_ANALYSING : APEX_NO_SCHEDULER);
    if (answers == twin->answers_seen || !mail_has_reader())
        return;
    twin->answers_seen = answers;
    graph_copy_describe(twin->copy);
    if (!twin->copy->work.is_pending &&
        !plan_ask(&twin->plan, &twin->copy->work, APEX_LETTER_GRAPH))
        retire(twin);
}

static bool instantiate(struct twin *twin) {
    if (twin->finished || !driver.cuEventCreate(&twin->finished, CU_EVENT_DISABLE_TIMING))
        twin->executable = graph_copy_instantiate(twin->copy, &twin->plan, twin->flags);
    return twin->executable;
}

static void build(struct twin *twin) {
    const struct work *work = &twin->copy->work;
    twin->task_count = work->list.task_count;
    twin->resolved = work->resolved;
    if (apex_check_plan(&work->list, twin->plan.edges, twin->plan.edge_count) == APEX_UNSAFE)
        plan_note_refusal();
    else if (!twin->plan.head->is_worth_trying)
        reorder_report(APEX_NO_BRANCHES);
    else if (!instantiate(twin))
        reorder_report(APEX_GRAPH_REFUSED);
    graph_copy_free(twin->copy);
    twin->copy = NULL;
}

static bool is_capture_under_way(void) {
    lock();
    bool is_under_way = is_capturing();
    unlock();
    return is_under_way;
}

static bool is_ordinary_launch(const struct twin *twin, CUstream stream) {
    CUcontext owner = NULL;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return current_context() == twin->context && !driver.cuStreamIsCapturing(stream, &status) &&
           !status && !driver.cuStreamGetCtx(stream, &owner) && owner == twin->context;
}

int twin_launch(struct entry *entry, word *args) {
    struct twin *twin = twin_of(args[0]);
    if (!twin)
        return handle_by_class(entry, args);
    gate_obey_switch();
    CUstream stream = stream_of(entry, args);
    bool is_quiet = !is_capture_under_way();
    if (!reorder_is_on() || twin->trial.outcome == TRIAL_LOST ||
        ((twin->copy || twin->executable) && !is_ordinary_launch(twin, stream)))
        retire(twin);
    /* The launch that builds the twin still runs the original, to mark where that finishes. */
    bool may_branch = twin->executable && is_quiet;
    if (twin->copy && is_quiet && !twin->plan.question.number)
        ask_when_analysed(twin);
    else if (twin->copy && is_quiet && plan_has_come(&twin->plan))
        build(twin);
    work_count_launches(twin->task_count, twin->resolved);
    if (!twin->executable && !twin->twin_ran_last)
        return handle_by_class(entry, args);

    drain_for(ORDER(AFTER_STREAM, stream));
    bool is_branched = may_branch && trial_before(&twin->trial, &twin->plan, stream);
    if (is_branched != twin->twin_ran_last)
        driver.cuStreamWaitEvent(stream, twin->finished, 0);
    word own_args[REGISTER_WORDS] = {is_branched ? (word)twin->executable : args[0], args[1]};
    int result = handle_by_class(entry, own_args);
    trial_after(&twin->trial, stream);
    if (result == CUDA_SUCCESS) {
        twin->twin_ran_last = is_branched;
        ADD(segment->counters.launches_reordered, is_branched ? twin->task_count : 0);
    }
    if (twin->executable && (result || driver.cuEventRecord(twin->finished, stream)))
        retire(twin);
    return result;
}
