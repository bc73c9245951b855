#include "features/reorder/graph_copy.h"

#include <stdlib.h>

#include "base/map.h"
#include "features/reorder/buffers.h"
#include "state/driver.h"

enum { MIN_NODES = 3 };

void graph_copy_free(struct graph_copy *copy) {
    if (!copy)
        return;
    if (copy->graph)
        driver.cuGraphDestroy(copy->graph);
    free(copy->nodes);
    free(copy->from);
    free(copy->to);
    free(copy->edge_data);
    free(copy->work.list.tasks);
    free(copy->work.list.spans);
    free(copy->work.list.order);
    free(copy);
}

/* Other nodes refer to things that may be gone when the copy is instantiated. A kernel can change
 * a device-updatable node, unseen. */
static bool can_be_copied(CUgraphNode node) {
    CUgraphNodeType type;
    CUkernelNodeAttrValue value = {0};
    if (driver.cuGraphNodeGetType(node, &type) != CUDA_SUCCESS)
        return false;
    if (type != CU_GRAPH_NODE_TYPE_KERNEL)
        return type == CU_GRAPH_NODE_TYPE_MEMSET || type == CU_GRAPH_NODE_TYPE_MEMCPY ||
               type == CU_GRAPH_NODE_TYPE_EMPTY;
    /* A driver that will not tell refuses to instantiate such a graph a second time. */
    driver.cuGraphKernelNodeGetAttribute(node, CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE,
                                         &value);
    return !value.deviceUpdatableKernelNode.deviceUpdatable;
}

static bool clone_nodes(struct graph_copy *copy, CUgraph graph) {
    size_t count = 0;
    if (driver.cuGraphGetNodes(graph, NULL, &count) || count < MIN_NODES || count > APEX_MAX_TASKS)
        return false;
    copy->nodes = calloc(count, sizeof(CUgraphNode));
    if (!copy->nodes || driver.cuGraphGetNodes(graph, copy->nodes, &count))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!can_be_copied(copy->nodes[i]))
            return false;
    copy->node_count = count;
    return !driver.cuGraphClone(&copy->graph, graph) &&
           !driver.cuGraphGetNodes(copy->graph, copy->nodes, &count) && count == copy->node_count;
}

static bool read_edges(struct graph_copy *copy) {
    size_t count = 0;
    if (driver.cuGraphGetEdges_v2(copy->graph, NULL, NULL, NULL, &count) || !count ||
        count > APEX_MAX_EDGES)
        return false;
    copy->edge_count = count;
    copy->from = calloc(count, sizeof(CUgraphNode));
    copy->to = calloc(count, sizeof(CUgraphNode));
    copy->edge_data = calloc(count, sizeof *copy->edge_data);
    return copy->from && copy->to && copy->edge_data &&
           !driver.cuGraphGetEdges_v2(copy->graph, copy->from, copy->to, copy->edge_data, &count) &&
           count == copy->edge_count;
}

static int by_later(const void *first, const void *second) {
    return (int)((const struct apex_edge *)first)->later -
           (int)((const struct apex_edge *)second)->later;
}

static bool number_edges(struct graph_copy *copy) {
    struct map indices = {0};
    bool is_whole = true;
    for (size_t i = 0; i < copy->node_count; i++)
        is_whole &= map_put(&indices, (word)copy->nodes[i], i);
    for (size_t i = 0; i < copy->edge_count; i++)
        copy->work.list.order[i] =
            (struct apex_edge){(uint32_t)map_get(&indices, (word)copy->from[i]),
                               (uint32_t)map_get(&indices, (word)copy->to[i])};
    map_clear(&indices);
    qsort(copy->work.list.order, copy->edge_count, sizeof(struct apex_edge), by_later);
    return is_whole;
}

struct ranked {
    CUgraphNode node;
    uint32_t depth, index;
};

static int by_depth(const void *first, const void *second) {
    const struct ranked *a = first, *b = second;
    return a->depth != b->depth ? (int)a->depth - (int)b->depth : (int)a->index - (int)b->index;
}

/* The driver promises no order of nodes. For nodes in the order of their making, one pass does. */
static bool sort_nodes(struct graph_copy *copy) {
    struct ranked *ranks = calloc(copy->node_count, sizeof *ranks);
    if (!ranks)
        return false;
    for (uint32_t i = 0; i < copy->node_count; i++)
        ranks[i] = (struct ranked){copy->nodes[i], 0, i};
    bool has_changed = true;
    for (size_t pass = 0; has_changed && pass <= copy->node_count; pass++) {
        has_changed = false;
        for (size_t i = 0; i < copy->edge_count; i++) {
            struct apex_edge edge = copy->work.list.order[i];
            if (ranks[edge.later].depth <= ranks[edge.earlier].depth) {
                ranks[edge.later].depth = ranks[edge.earlier].depth + 1;
                has_changed = true;
            }
        }
    }
    qsort(ranks, copy->node_count, sizeof *ranks, by_depth);
    for (size_t i = 0; i < copy->node_count; i++)
        copy->nodes[i] = ranks[i].node;
    free(ranks);
    return !has_changed;
}

struct graph_copy *graph_copy_of(CUgraph graph) {
    struct graph_copy *copy = calloc(1, sizeof *copy);
    if (copy && clone_nodes(copy, graph) && read_edges(copy)) {
        struct apex_work *list = &copy->work.list;
        list->tasks = calloc(copy->node_count, sizeof *list->tasks);
        list->order = calloc(copy->edge_count, sizeof *list->order);
        list->order_count = (uint32_t)copy->edge_count;
        if (list->tasks && list->order && number_edges(copy) && sort_nodes(copy) &&
            number_edges(copy))
            return copy;
    }
    graph_copy_free(copy);
    return NULL;
}

static bool add_kernel(struct work *work, CUgraphNode node) {
    CUDA_KERNEL_NODE_PARAMS kernel = {0};
    CUkernelNodeAttrValue value = {0};
    if (driver.cuGraphKernelNodeGetParams_v2(node, &kernel) ||
        driver.cuGraphKernelNodeGetAttribute(node, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &value) ||
        value.cooperative)
        return false;
    struct launch launch = {.function = kernel.func ? kernel.func : (CUfunction)kernel.kern,
                            .parameters = kernel.kernelParams,
                            .extra = kernel.extra};
    work_add_launch(work, &launch, NOW);
    return true;
}

static bool add_memset(struct work *work, CUgraphNode node) {
    CUDA_MEMSET_NODE_PARAMS fill = {0};
    if (driver.cuGraphMemsetNodeGetParams(node, &fill) || fill.height != 1 || !fill.width)
        return false;
    work_add_transfer(work, "memset", fill.dst, 0, fill.width * fill.elementSize);
    return true;
}

static bool is_linear(CUmemorytype type, size_t y, size_t z) {
    return (type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED) && !y && !z;
}

static bool add_copy(struct work *work, CUgraphNode node) {
    CUDA_MEMCPY3D move = {.srcMemoryType = CU_MEMORYTYPE_HOST, .dstMemoryType = CU_MEMORYTYPE_HOST};
    if (driver.cuGraphMemcpyNodeGetParams(node, &move) || move.Height != 1 || move.Depth != 1 ||
        !move.WidthInBytes || !move.srcDevice ||
        !is_linear(move.srcMemoryType, move.srcY, move.srcZ) ||
        !is_linear(move.dstMemoryType, move.dstY, move.dstZ))
        return false;
    work_add_transfer(work, "copy", move.dstDevice + move.dstXInBytes,
                      move.srcDevice + move.srcXInBytes, move.WidthInBytes);
    return true;
}

void graph_copy_describe(struct graph_copy *copy) {
    struct work *work = &copy->work;
    work_clear(work);
    for (size_t i = 0; i < copy->node_count; i++) {
        CUgraphNode node = copy->nodes[i];
        CUgraphNodeType type = CU_GRAPH_NODE_TYPE_HOST;
        driver.cuGraphNodeGetType(node, &type);
        if (type == CU_GRAPH_NODE_TYPE_EMPTY) {
            work_add_transfer(work, "empty node", 0, 0, 0);
        } else if (type == CU_GRAPH_NODE_TYPE_MEMSET) {
            if (!add_memset(work, node))
                work_add_barrier(work, "memset");
        } else if (type == CU_GRAPH_NODE_TYPE_MEMCPY) {
            if (!add_copy(work, node))
                work_add_barrier(work, "copy");
        } else if (type != CU_GRAPH_NODE_TYPE_KERNEL || !add_kernel(work, node)) {
            work_add_barrier(work, "cooperative or unreadable node");
        }
    }
}

/* Every new edge waits for completion, also where the program's let a kernel start early. */
CUgraphExec graph_copy_instantiate(struct graph_copy *copy, const struct plan *plan,
                                   unsigned long long flags) {
    CUresult result = driver.cuGraphRemoveDependencies_v2(copy->graph, copy->from, copy->to,
                                                          copy->edge_data, copy->edge_count);
    for (uint32_t i = 0; i < plan->edge_count && result == CUDA_SUCCESS; i++)
        result = driver.cuGraphAddDependencies_v2(copy->graph, &copy->nodes[plan->edges[i].earlier],
                                                  &copy->nodes[plan->edges[i].later], NULL, 1);
    CUgraphExec executable = NULL;
    if (result == CUDA_SUCCESS)
        result = driver.cuGraphInstantiateWithFlags(&executable, copy->graph, flags);
    return result == CUDA_SUCCESS ? executable : NULL;
}
