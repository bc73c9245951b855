/* A host function may need a lock that a launching thread holds, such as Python's. If that thread
 * then waited for a submitter stuck behind the function, neither would move. So nothing is queued
 * while one is unfinished. */
#include <stdlib.h>

#include "base/lock.h"
#include "calls/events.h"
#include "calls/handlers.h"
#include "queue/gate.h"
#include "record/status.h"
#include "state/contexts.h"

enum { ARG_FUNCTION = 1, ARG_DATA = 2 };

struct pending {
    void *function, *data;
};

static void finish(struct pending *pending) {
    free(pending);
    lock();
    gate_open(APEX_HOST_FUNCTION);
    unlock();
}

static void run_host_function(void *data) {
    struct pending *pending = data;
    ((CUhostFn)pending->function)(pending->data);
    finish(pending);
}

static void run_stream_callback(CUstream stream, CUresult status, void *data) {
    struct pending *pending = data;
    ((CUstreamCallback)pending->function)(stream, status, pending->data);
    finish(pending);
}

static int launch_watched(struct entry *entry, word *args, void *runner) {
    if (!args[ARG_FUNCTION] || has_stepped_aside(APEX_SUBMIT))
        return on_stream_work(entry, args);
    struct pending *pending = malloc(sizeof *pending);
    lock();
    bool may_become_node = is_capturing();
    gate_close(APEX_HOST_FUNCTION);
    unlock();
    /* A graph runs its function any number of times, so that one cannot be watched. */
    if (may_become_node || !pending) {
        step_aside(APEX_SUBMIT, pending ? APEX_HOST_NODES : APEX_NO_RESOURCES, "");
        finish(pending);
        return on_stream_work(entry, args);
    }
    *pending = (struct pending){as_pointer(args[ARG_FUNCTION]), as_pointer(args[ARG_DATA])};
    args[ARG_FUNCTION] = (word)runner;
    args[ARG_DATA] = (word)pending;
    int result = on_stream_work(entry, args);
    if (result != CUDA_SUCCESS)
        finish(pending);
    return result;
}

int on_host_function(struct entry *entry, word *args) {
    return launch_watched(entry, args, (void *)run_host_function);
}

int on_stream_callback(struct entry *entry, word *args) {
    return launch_watched(entry, args, (void *)run_stream_callback);
}

int on_graph_host_node(struct entry *entry, word *args) {
    step_aside(APEX_SUBMIT, APEX_HOST_NODES, "");
    return on_unordered(entry, args);
}

int on_graph_node(struct entry *entry, word *args) {
    int result = on_graph_kernel(entry, args);
    const CUgraphNodeParams *node = as_pointer(args[entry->function->arity - 1]);
    if (result != CUDA_SUCCESS)
        return result;
    if (node->type == CU_GRAPH_NODE_TYPE_HOST)
        step_aside(APEX_SUBMIT, APEX_HOST_NODES, "");
    if (node->type == CU_GRAPH_NODE_TYPE_EVENT_RECORD ||
        node->type == CU_GRAPH_NODE_TYPE_WAIT_EVENT)
        events_note_graph_node();
    return result;
}
