/* CUDA has the program serialise its calls on one graph, so each needs no lock of its own. */
#include "features/reorder/user_graphs.h"

#include <stdlib.h>

#include "base/lock.h"
#include "base/map.h"
#include "calls/handlers.h"
#include "features/reorder/graph_copy.h"
#include "features/reorder/reorder.h"
#include "features/reorder/timing.h"
#include "queue/drain.h"
#include "queue/gate.h"
#include "record/segment.h"
#include "state/contexts.h"
#include "state/driver.h"

/* A program that keeps updating a graph would keep paying for copies that never run. */
enum { MAX_COPIES = 4 };

struct user_graph {
    CUcontext context;
    CUdevice device;
    cuuint64_t flags;
    unsigned copies_left;
    struct graph_copy *copy; /* until the plan has come */
    uint64_t answers_seen;
    struct plan plan;
    struct comparison comparison;
    CUgraphExec executable;
    uint32_t task_count, resolved;
    /* Launches of one executable never overlap, on any streams. This keeps that true of the two. */
    CUevent finished;
    bool branched_ran_last;
};

static struct spinlock graphs_lock;
static struct map graphs; /* by the program's executable */

static struct user_graph *user_graph_of(word executable) {
    spin_lock(&graphs_lock);
    struct user_graph *user = as_pointer(map_get(&graphs, executable));
    spin_unlock(&graphs_lock);
    return user;
}

/* From here on the program's executable runs. */
static void retire(struct user_graph *user) {
    graph_copy_free(user->copy);
    if (user->executable)
        driver.cuGraphExecDestroy(user->executable);
    comparison_free(&user->comparison);
    free(user->plan.head);
    user->copy = NULL;
    user->executable = NULL;
    user->plan = (struct plan){0};
    user->comparison = (struct comparison){0};
}

static void free_user_graph(struct user_graph *user) {
    retire(user);
    if (user->finished)
        driver.cuEventDestroy_v2(user->finished);
    free(user);
}

static void forget(word executable) {
    spin_lock(&graphs_lock);
    struct user_graph *user = as_pointer(map_remove(&graphs, executable));
    spin_unlock(&graphs_lock);
    if (user)
        free_user_graph(user);
}

/* Its executable and events went with the context, and their handles may be another's by now. */
static bool free_if_like(word value, void *example) {
    struct user_graph *user = as_pointer(value);
    const struct user_graph *dead = example;
    if (dead->context ? user->context != dead->context : user->device != dead->device)
        return false;
    if (user->copy)
        user->copy->graph = NULL;
    *user = (struct user_graph){.copy = user->copy, .plan = user->plan};
    free_user_graph(user);
    return true;
}

void user_graphs_forget(CUcontext context, CUdevice device) {
    spin_lock(&graphs_lock);
    map_remove_if(&graphs, free_if_like,
                  &(struct user_graph){.context = context, .device = device});
    spin_unlock(&graphs_lock);
}

static void copy_for_analysis(struct user_graph *user, CUgraph graph) {
    user->answers_seen = UINT64_MAX;
    user->task_count = user->resolved = 0;
    if (!user->copies_left || !reorder_is_on())
        return;
    user->copies_left--;
    user->copy = graph_copy_of(graph);
}

int user_graph_instantiate(struct entry *entry, word *args) {
    int result = call_inner(APEX_REORDER, entry, args);
    if (result != CUDA_SUCCESS)
        return result;
    CUgraphExec executable = *(CUgraphExec *)as_pointer(args[0]);
    forget((word)executable);
    struct user_graph known = {.context = current_context(), .copies_left = MAX_COPIES};
    if (!reorder_is_on() || driver.cuCtxGetDevice(&known.device) ||
        driver.cuGraphExecGetFlags(executable, &known.flags) ||
        known.flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH)
        return result;
    spin_lock(&graphs_lock);
    struct user_graph *user = map_create_object(&graphs, (word)executable, sizeof *user);
    if (user)
        *user = known;
    spin_unlock(&graphs_lock);
    if (user)
        copy_for_analysis(user, as_pointer(args[1]));
    return result;
}

int user_graph_update(struct entry *entry, word *args) {
    int result = call_inner(APEX_REORDER, entry, args);
    struct user_graph *user = user_graph_of(args[0]);
    if (user)
        retire(user);
    if (user && result == CUDA_SUCCESS)
        copy_for_analysis(user, as_pointer(args[1]));
    return result;
}

/* The executable now differs from every graph that APEX can see, also after a whole update. */
int user_graph_change_node(struct entry *entry, word *args) {
    struct user_graph *user = user_graph_of(args[0]);
    if (user) {
        retire(user);
        user->copies_left = user->task_count = user->resolved = 0;
    }
    return call_inner(APEX_REORDER, entry, args);
}

int user_graph_destroy(struct entry *entry, word *args) {
    forget(args[0]);
    return call_inner(APEX_REORDER, entry, args);
}

static void ask_when_analysed(struct user_graph *user) {
    uint64_t answers = PEEK(segment->answers_written);
    reorder_report(messages_have_reader() ? APEX_ANALYSING : APEX_NO_SCHEDULER);
    if (answers == user->answers_seen || !messages_have_reader())
        return;
    user->answers_seen = answers;
    graph_copy_describe(user->copy);
    if (!user->copy->work.is_pending &&
        !plan_ask(&user->plan, &user->copy->work, APEX_MESSAGE_GRAPH))
        retire(user);
}

static bool instantiate(struct user_graph *user) {
    if (user->finished || !driver.cuEventCreate(&user->finished, CU_EVENT_DISABLE_TIMING))
        user->executable = graph_copy_instantiate(user->copy, &user->plan, user->flags);
    return user->executable;
}

static void build(struct user_graph *user) {
    const struct work *work = &user->copy->work;
    user->task_count = work->list.task_count;
    user->resolved = work->resolved;
    if (apex_check_plan(&work->list, user->plan.edges, user->plan.edge_count) == APEX_UNSAFE)
        plan_note_refusal();
    else if (!user->plan.head->is_worth_trying)
        reorder_report(APEX_NO_BRANCHES);
    else if (!instantiate(user))
        reorder_report(APEX_GRAPH_REFUSED);
    graph_copy_free(user->copy);
    user->copy = NULL;
}

static bool is_ordinary_launch(const struct user_graph *user, CUstream stream) {
    CUcontext owner = NULL;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return current_context() == user->context && !driver.cuStreamIsCapturing(stream, &status) &&
           !status && !driver.cuStreamGetCtx(stream, &owner) && owner == user->context;
}

int user_graph_launch(struct entry *entry, word *args) {
    struct user_graph *user = user_graph_of(args[0]);
    if (!user)
        return call_inner(APEX_REORDER, entry, args);
    gate_obey_switch();
    CUstream stream = stream_of(entry, args);
    bool is_quiet = !is_capturing();
    if (!reorder_is_on() || user->comparison.outcome == PLAN_IS_SLOWER ||
        ((user->copy || user->executable) && !is_ordinary_launch(user, stream)))
        retire(user);
    /* The launch that builds the copy still runs the original, to mark where that finishes. */
    bool may_branch = user->executable && is_quiet;
    if (user->copy && is_quiet && !user->plan.question.number)
        ask_when_analysed(user);
    else if (user->copy && is_quiet && plan_receive(&user->plan))
        build(user);
    work_count_launches(user->task_count, user->resolved);
    if (!user->executable && !user->branched_ran_last)
        return call_inner(APEX_REORDER, entry, args);

    drain_for(ORDER(AFTER_STREAM, stream));
    bool is_branched = may_branch && comparison_before(&user->comparison, &user->plan, stream);
    if (is_branched != user->branched_ran_last)
        driver.cuStreamWaitEvent(stream, user->finished, 0);
    word own_args[REGISTER_WORDS] = {is_branched ? (word)user->executable : args[0], args[1]};
    int result = call_inner(APEX_REORDER, entry, own_args);
    comparison_after(&user->comparison, stream);
    if (result == CUDA_SUCCESS) {
        user->branched_ran_last = is_branched;
        ADD(segment->counters.launches_reordered, is_branched ? user->task_count : 0);
    }
    if (user->executable && (result || driver.cuEventRecord(user->finished, stream)))
        retire(user);
    return result;
}
