/* Graphs. A launch queues the nodes in an order that respects their dependencies and nothing
 * else: at random, or always the newest node that may run. */
#include <stdlib.h>

#include "driver.h"

struct step {
    struct operation operation;
    CUgraphNode origin;
    size_t dependency_count;
    size_t *dependents;
    size_t dependent_count;
};

struct CUgraphExec_st {
    struct step *steps;
    size_t count;
    struct mark last_launch;
    unsigned long long flags;
    CUcontext context;
};

struct pool graphs = POOL(struct CUgraph_st, 4096);
struct pool nodes = POOL(struct CUgraphNode_st, 131072);
static struct pool executables = POOL(struct CUgraphExec_st, 4096);

void node_set_add(struct node_set *set, CUgraphNode node) {
    for (size_t i = 0; i < set->count; i++)
        if (set->nodes[i] == node)
            return;
    APPEND(set->nodes, set->count, node);
}

void node_set_merge(struct node_set *set, const struct node_set *other) {
    for (size_t i = 0; i < other->count; i++)
        node_set_add(set, other->nodes[i]);
}

void node_set_clear(struct node_set *set) {
    free((void *)set->nodes);
    *set = (struct node_set){};
}

CUresult graph_create(CUgraph *graph) {
    *graph = pool_take(&graphs);
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void graph_destroy(CUgraph graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        CUgraphNode node = graph->nodes.nodes[i];
        operation_clear(&node->operation);
        node_set_clear(&node->dependencies);
        free((void *)node->parameters);
        pool_release(&nodes, node);
    }
    node_set_clear(&graph->nodes);
    pool_release(&graphs, graph);
}

CUresult graph_add(CUgraph graph, const CUgraphNode *dependencies, size_t count,
                   const struct operation *operation, CUgraphNode *result) {
    REQUIRE_VALUE(result && pool_find(&graphs, graph) && (dependencies || !count));
    for (size_t i = 0; i < count; i++)
        REQUIRE_VALUE(pool_find(&nodes, dependencies[i]) && dependencies[i]->graph == graph);
    CUgraphNode node = pool_take(&nodes);
    REQUIRE(node, CUDA_ERROR_OUT_OF_MEMORY);
    *node = (struct CUgraphNode_st){graph, graph->nodes.count, operation_copy(operation), {}, NULL};
    for (size_t i = 0; i < count; i++)
        node_set_add(&node->dependencies, dependencies[i]);
    APPEND(graph->nodes.nodes, graph->nodes.count, node);
    *result = node;
    return CUDA_SUCCESS;
}

API(cuGraphCreate, 10000, (CUgraph * graph, unsigned flags),
    graph && !flags ? graph_create(graph) : CUDA_ERROR_INVALID_VALUE)

CUresult cuGraphDestroy(CUgraph graph) {
    ENTER(cuGraphDestroy, 10000);
    REQUIRE_VALUE(pool_find(&graphs, graph));
    graph_destroy(graph);
    return CUDA_SUCCESS;
}

static CUresult prepare_kernel(const CUDA_KERNEL_NODE_PARAMS *node, struct operation *operation) {
    CUcontext context;
    REQUIRE_VALUE(node);
    TRY(context_current(&context));
    CUlaunchConfig config = {node->gridDimX,
                             node->gridDimY,
                             node->gridDimZ,
                             node->blockDimX,
                             node->blockDimY,
                             node->blockDimZ,
                             node->sharedMemBytes,
                             NULL,
                             NULL,
                             0};
    return launch_prepare(context, &config, node->func ? node->func : (CUfunction)node->kern,
                          node->kernelParams, node->extra, operation);
}

CUresult cuGraphAddKernelNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                                 size_t count, const CUDA_KERNEL_NODE_PARAMS *parameters) {
    ENTER(cuGraphAddKernelNode_v2, 12000);
    struct operation operation = {};
    CUresult result = prepare_kernel(parameters, &operation);
    if (result == CUDA_SUCCESS)
        result = graph_add(graph, dependencies, count, &operation, node);
    free(operation.payload);
    return result;
}

CUresult cuGraphAddHostNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                            size_t count, const CUDA_HOST_NODE_PARAMS *parameters) {
    ENTER(cuGraphAddHostNode, 10000);
    REQUIRE_VALUE(parameters && parameters->fn);
    struct operation operation = {
        .kind = OPERATION_HOST, .host = {.function = parameters->fn, .data = parameters->userData}};
    return graph_add(graph, dependencies, count, &operation, node);
}

API(cuGraphAddEmptyNode, 10000,
    (CUgraphNode * node, CUgraph graph, const CUgraphNode *dependencies, size_t count),
    graph_add(graph, dependencies, count, &(struct operation){}, node))

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *result, size_t *count) {
    ENTER(cuGraphGetNodes, 10000);
    REQUIRE_VALUE(count && pool_find(&graphs, graph));
    for (size_t i = 0; result && i < *count; i++)
        result[i] = i < graph->nodes.count ? graph->nodes.nodes[i] : NULL;
    if (!result || *count > graph->nodes.count)
        *count = graph->nodes.count;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    ENTER(cuGraphNodeGetType, 10000);
    static const CUgraphNodeType types[] = {
        [OPERATION_NOTHING] = CU_GRAPH_NODE_TYPE_EMPTY,
        [OPERATION_KERNEL] = CU_GRAPH_NODE_TYPE_KERNEL,
        [OPERATION_COPY] = CU_GRAPH_NODE_TYPE_MEMCPY,
        [OPERATION_FILL] = CU_GRAPH_NODE_TYPE_MEMSET,
        [OPERATION_HOST] = CU_GRAPH_NODE_TYPE_HOST,
    };
    REQUIRE_VALUE(type && pool_find(&nodes, node));
    *type = types[node->operation.kind];
    return CUDA_SUCCESS;
}

/* The real driver takes device memory for nodes, and keeps it for later ones. */
static CUresult take_room_for_nodes(CUcontext context, size_t count) {
    enum { NODE_BYTES = 4096 };
    size_t needed = (context->graph_nodes + count) * NODE_BYTES / PAGE_BYTES * PAGE_BYTES;
    if (needed > context->graph_bytes) {
        TRY(memory_charge(context->device, (int64_t)(needed - context->graph_bytes)));
        context->graph_bytes = needed;
    }
    context->graph_nodes += count;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *result, CUgraph graph, unsigned long long flags) {
    ENTER(cuGraphInstantiateWithFlags, 11040);
    REQUIRE_VALUE(result && pool_find(&graphs, graph));
    CUcontext context;
    TRY(context_current(&context));
    TRY(take_room_for_nodes(context, graph->nodes.count));
    CUgraphExec executable = pool_take(&executables);
    REQUIRE(executable, CUDA_ERROR_OUT_OF_MEMORY);
    executable->context = context;
    executable->flags = flags;
    executable->count = graph->nodes.count;
    executable->steps = allocate(executable->count, sizeof *executable->steps);
    for (size_t i = 0; i < executable->count; i++) {
        CUgraphNode node = graph->nodes.nodes[i];
        executable->steps[i] = (struct step){operation_copy(&node->operation), node,
                                             node->dependencies.count, NULL, 0};
    }
    for (size_t i = 0; i < executable->count; i++) {
        CUgraphNode node = graph->nodes.nodes[i];
        for (size_t j = 0; j < node->dependencies.count; j++) {
            struct step *earlier = &executable->steps[node->dependencies.nodes[j]->index];
            APPEND(earlier->dependents, earlier->dependent_count, i);
        }
    }
    call_costs(INSTANTIATE_NODE_COST * executable->count);
    *result = executable;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec executable, CUgraphNode node,
                                           const CUDA_KERNEL_NODE_PARAMS *parameters) {
    ENTER(cuGraphExecKernelNodeSetParams_v2, 12000);
    REQUIRE_VALUE(pool_find(&executables, executable) && pool_find(&nodes, node));
    REQUIRE_VALUE(node->index < executable->count);
    struct step *step = &executable->steps[node->index];
    REQUIRE_VALUE(step->origin == node && step->operation.kind == OPERATION_KERNEL);
    struct operation operation = {};
    CUresult result = prepare_kernel(parameters, &operation);
    if (result == CUDA_SUCCESS) {
        operation.launch.id = step->operation.launch.id;
        operation_clear(&step->operation);
        step->operation = operation_copy(&operation);
    }
    free(operation.payload);
    return result;
}

CUresult cuGraphExecGetFlags(CUgraphExec executable, cuuint64_t *flags) {
    ENTER(cuGraphExecGetFlags, 12000);
    REQUIRE_VALUE(flags && pool_find(&executables, executable));
    *flags = executable->flags;
    return CUDA_SUCCESS;
}

static bool has_same_place(CUgraphExec executable, CUgraphNode node) {
    const struct step *step = &executable->steps[node->index];
    size_t found = 0;
    for (size_t i = 0; i < node->dependencies.count; i++) {
        const struct step *earlier = &executable->steps[node->dependencies.nodes[i]->index];
        for (size_t j = 0; j < earlier->dependent_count; j++)
            found += earlier->dependents[j] == node->index;
    }
    return step->operation.kind == node->operation.kind && found == node->dependencies.count &&
           found == step->dependency_count;
}

CUresult cuGraphExecUpdate_v2(CUgraphExec executable, CUgraph graph,
                              CUgraphExecUpdateResultInfo *info) {
    ENTER(cuGraphExecUpdate_v2, 12000);
    REQUIRE_VALUE(info && pool_find(&executables, executable) && pool_find(&graphs, graph));
    *info = (CUgraphExecUpdateResultInfo){.result = CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
    REQUIRE(graph->nodes.count == executable->count, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    for (size_t i = 0; i < executable->count; i++)
        REQUIRE(has_same_place(executable, graph->nodes.nodes[i]),
                CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    for (size_t i = 0; i < executable->count; i++) {
        operation_clear(&executable->steps[i].operation);
        executable->steps[i].operation = operation_copy(&graph->nodes.nodes[i]->operation);
    }
    info->result = CU_GRAPH_EXEC_UPDATE_SUCCESS;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    ENTER(cuGraphExecDestroy, 10000);
    REQUIRE_VALUE(pool_find(&executables, executable));
    TRY(capture_forbid_unsafe_call());
    for (size_t i = 0; i < executable->count; i++) {
        operation_clear(&executable->steps[i].operation);
        free(executable->steps[i].dependents);
    }
    free(executable->steps);
    size_t *nodes_in_use = &executable->context->graph_nodes;
    *nodes_in_use -= executable->count < *nodes_in_use ? executable->count : *nodes_in_use;
    pool_release(&executables, executable);
    return CUDA_SUCCESS;
}

static void push_steps(CUgraphExec executable, CUstream stream) {
    size_t *satisfied = allocate(executable->count, sizeof *satisfied);
    size_t *ready = allocate(executable->count, sizeof *ready);
    size_t ready_count = 0;
    for (size_t i = 0; i < executable->count; i++)
        if (executable->steps[i].dependency_count == 0)
            ready[ready_count++] = i;
    bool is_newest_first = engine_random() % 2;
    while (ready_count) {
        size_t *choice = &ready[engine_random() % ready_count];
        for (size_t i = 0; is_newest_first && i < ready_count; i++)
            choice = ready[i] > *choice ? &ready[i] : choice;
        const struct step *step = &executable->steps[*choice];
        *choice = ready[--ready_count];
        engine_push(stream, &step->operation);
        for (size_t i = 0; i < step->dependent_count; i++) {
            size_t later = step->dependents[i];
            if (++satisfied[later] == executable->steps[later].dependency_count)
                ready[ready_count++] = later;
        }
    }
    free(ready);
    free(satisfied);
}

static CUresult launch(CUgraphExec executable, CUstream stream) {
    TRY(stream_find(stream, &stream));
    TRY(capture_forbid_stream(stream));
    TRY(engine_wait_for_room(stream));
    REQUIRE_VALUE(pool_find(&executables, executable));
    TRY(stream_order_with_legacy(stream));
    /* Launches of one executable graph never overlap. */
    engine_push(stream,
                &(struct operation){.kind = OPERATION_WAIT, .sync.mark = executable->last_launch});
    push_steps(executable, stream);
    executable->last_launch = engine_tail(stream);
    call_costs(LAUNCH_COST);
    return CUDA_SUCCESS;
}

STREAM_API(cuGraphLaunch, _ptsz, 10000, (CUgraphExec executable, CUstream stream),
           launch(executable, STREAM(stream)))
