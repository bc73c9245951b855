/* Reading a graph's nodes, copying it, and changing its edges. */
#include "driver.h"

static bool is_node(CUgraphNode node, enum operation_kind kind) {
    return pool_find(&nodes, node) && node->operation.kind == kind;
}

CUresult cuGraphKernelNodeGetParams_v2(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *result) {
    ENTER(cuGraphKernelNodeGetParams_v2, 12000);
    REQUIRE_VALUE(result && is_node(node, OPERATION_KERNEL));
    const struct ptx_launch *launch = &node->operation.launch;
    const struct ptx_kernel *code = launch->kernel;
    if (!node->parameters)
        node->parameters = (void **)allocate(code->parameter_count, sizeof(void *));
    for (size_t i = 0; i < code->parameter_count; i++)
        node->parameters[i] = (char *)node->operation.payload + code->parameters[i].offset;
    *result = (CUDA_KERNEL_NODE_PARAMS){.func = node->operation.function,
                                        .gridDimX = launch->grid[0],
                                        .gridDimY = launch->grid[1],
                                        .gridDimZ = launch->grid[2],
                                        .blockDimX = launch->block[0],
                                        .blockDimY = launch->block[1],
                                        .blockDimZ = launch->block[2],
                                        .sharedMemBytes = launch->dynamic_shared,
                                        .kernelParams = node->parameters};
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                       CUkernelNodeAttrValue *value) {
    ENTER(cuGraphKernelNodeGetAttribute, 11000);
    REQUIRE_VALUE(value && is_node(node, OPERATION_KERNEL));
    *value = (CUkernelNodeAttrValue){};
    if (attribute == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
        value->cooperative = node->operation.launch.cooperative;
    return CUDA_SUCCESS;
}

CUresult cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS *result) {
    ENTER(cuGraphMemsetNodeGetParams, 10000);
    REQUIRE_VALUE(result && is_node(node, OPERATION_FILL));
    __auto_type memory = &node->operation.memory;
    *result = (CUDA_MEMSET_NODE_PARAMS){.dst = memory->target,
                                        .value = memory->pattern,
                                        .elementSize = memory->pattern_size,
                                        .width = memory->bytes / memory->pattern_size,
                                        .height = 1};
    return CUDA_SUCCESS;
}

CUresult cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D *result) {
    ENTER(cuGraphMemcpyNodeGetParams, 10000);
    REQUIRE_VALUE(result && is_node(node, OPERATION_COPY));
    __auto_type memory = &node->operation.memory;
    *result = (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                              .srcDevice = memory->source,
                              .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                              .dstDevice = memory->target,
                              .WidthInBytes = memory->bytes,
                              .Height = 1,
                              .Depth = 1};
    return CUDA_SUCCESS;
}

CUresult cuGraphClone(CUgraph *clone, CUgraph graph) {
    ENTER(cuGraphClone, 10000);
    REQUIRE_VALUE(clone && pool_find(&graphs, graph));
    TRY(graph_create(clone));
    const struct node_set *all = &graph->nodes;
    CUgraphNode added;
    for (size_t i = 0; i < all->count; i++)
        TRY(graph_add(*clone, NULL, 0, &all->nodes[i]->operation, &added));
    CUgraphNode *copies = (*clone)->nodes.nodes;
    for (size_t i = 0; i < all->count; i++)
        for (size_t j = 0; j < all->nodes[i]->dependencies.count; j++)
            node_set_add(&copies[i]->dependencies,
                         copies[all->nodes[i]->dependencies.nodes[j]->index]);
    return CUDA_SUCCESS;
}

CUresult cuGraphGetEdges_v2(CUgraph graph, CUgraphNode *from, CUgraphNode *to,
                            CUgraphEdgeData *data, size_t *count) {
    ENTER(cuGraphGetEdges_v2, 12030);
    REQUIRE_VALUE(count && pool_find(&graphs, graph) && !from == !to && (from || !data));
    size_t found = 0;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        CUgraphNode node = graph->nodes.nodes[i];
        for (size_t j = 0; j < node->dependencies.count && (!from || found < *count); j++) {
            if (from) {
                from[found] = node->dependencies.nodes[j];
                to[found] = node;
            }
            if (data)
                data[found] = (CUgraphEdgeData){};
            found++;
        }
    }
    *count = found;
    return CUDA_SUCCESS;
}

static CUresult change_edges(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                             size_t count, bool adds) {
    REQUIRE_VALUE(pool_find(&graphs, graph) && (!count || (from && to)));
    for (size_t i = 0; i < count; i++) {
        REQUIRE_VALUE(pool_find(&nodes, from[i]) && from[i]->graph == graph);
        REQUIRE_VALUE(pool_find(&nodes, to[i]) && to[i]->graph == graph);
        struct node_set *set = &to[i]->dependencies;
        size_t place = 0;
        while (place < set->count && set->nodes[place] != from[i])
            place++;
        REQUIRE_VALUE(adds == (place == set->count));
        if (adds)
            node_set_add(set, from[i]);
        else
            set->nodes[place] = set->nodes[--set->count];
    }
    return CUDA_SUCCESS;
}

#define EDGES                                                                                      \
    (CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,                                \
     const CUgraphEdgeData *data __attribute__((unused)), size_t count)

API(cuGraphAddDependencies_v2, 12030, EDGES, change_edges(graph, from, to, count, true))
API(cuGraphRemoveDependencies_v2, 12030, EDGES, change_edges(graph, from, to, count, false))
