#include "features/batch/chain.h"

#include <stdlib.h>
#include <string.h>

#include "features/batch/graph_memory.h"
#include "state/driver.h"

struct chain {
    CUgraph graph; /* kept, as its nodes name those of the executable */
    CUgraphExec executable;
    size_t length;
    struct link {
        CUgraphNode node;
        word shape;
        /* What the executable holds now. */
        unsigned grid[3];
        uint32_t value_bytes;
        char *values;
    } links[];
};

static CUDA_KERNEL_NODE_PARAMS node_of(const struct queued_launch *queued) {
    struct launch launch = launch_read(queued->operation.entry, queued->copy.args);
    const CUlaunchConfig *config = &launch.config;
    return (CUDA_KERNEL_NODE_PARAMS){.func = queued->is_function ? launch.function : NULL,
                                     .kern = queued->is_function ? NULL : (CUkernel)launch.function,
                                     .gridDimX = config->gridDimX,
                                     .gridDimY = config->gridDimY,
                                     .gridDimZ = config->gridDimZ,
                                     .blockDimX = config->blockDimX,
                                     .blockDimY = config->blockDimY,
                                     .blockDimZ = config->blockDimZ,
                                     .sharedMemBytes = config->sharedMemBytes,
                                     .kernelParams = launch.parameters};
}

static bool holds(const struct link *link, const CUDA_KERNEL_NODE_PARAMS *node) {
    return link->grid[0] == node->gridDimX && link->grid[1] == node->gridDimY &&
           link->grid[2] == node->gridDimZ &&
           (!node->kernelParams ||
            memcmp(link->values, node->kernelParams[0], link->value_bytes) == 0);
}

static void note_held(struct link *link, const CUDA_KERNEL_NODE_PARAMS *node) {
    link->grid[0] = node->gridDimX;
    link->grid[1] = node->gridDimY;
    link->grid[2] = node->gridDimZ;
    if (node->kernelParams)
        memcpy(link->values, node->kernelParams[0], link->value_bytes);
}

void chain_destroy(struct chain *chain) {
    if (!chain)
        return;
    CUstreamCaptureMode mode = capture_mode_exchange(CU_STREAM_CAPTURE_MODE_RELAXED);
    if (chain->executable)
        driver.cuGraphExecDestroy(chain->executable);
    if (chain->graph)
        driver.cuGraphDestroy(chain->graph);
    capture_mode_exchange(mode);
    free(chain);
}

struct chain *chain_build_branched(struct queued_launch *const *launches, size_t count,
                                   const struct apex_edge *edges, size_t edge_count) {
    size_t bytes = sizeof(struct chain) + count * sizeof(struct link);
    for (size_t i = 0; i < count; i++)
        bytes += launches[i]->value_bytes;
    struct chain *chain = calloc(1, bytes);
    if (!chain)
        return NULL;
    chain->length = count;
    char *values = (char *)&chain->links[count];
    CUresult result = driver.cuGraphCreate(&chain->graph, 0);
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++) {
        struct link *link = &chain->links[i];
        *link = (struct link){.shape = launches[i]->operation.batch_key,
                              .value_bytes = launches[i]->value_bytes,
                              .values = values};
        values += link->value_bytes;
        CUDA_KERNEL_NODE_PARAMS node = node_of(launches[i]);
        note_held(link, &node);
        CUgraphNode needed[MAX_CHAIN_LENGTH];
        size_t needs = 0;
        for (; edge_count && edges->later == i; edges++, edge_count--)
            needed[needs++] = chain->links[edges->earlier].node;
        result = driver.cuGraphAddKernelNode_v2(&link->node, chain->graph, needs ? needed : NULL,
                                                needs, &node);
    }
    CUstreamCaptureMode mode = capture_mode_exchange(CU_STREAM_CAPTURE_MODE_RELAXED);
    if (result == CUDA_SUCCESS)
        result = graph_memory_instantiate(&chain->executable, chain->graph);
    capture_mode_exchange(mode);
    if (result == CUDA_SUCCESS)
        return chain;
    chain_destroy(chain);
    return NULL;
}

struct chain *chain_build(struct queued_launch *const *launches, size_t count) {
    struct apex_edge edges[MAX_CHAIN_LENGTH];
    for (uint32_t i = 0; i < count; i++)
        edges[i] = (struct apex_edge){i, i + 1};
    return chain_build_branched(launches, count, edges, count - 1);
}

size_t chain_length(const struct chain *chain) { return chain->length; }

bool chain_fits(const struct chain *chain, struct queued_launch *const *launches) {
    for (size_t i = 0; i < chain->length; i++)
        if (chain->links[i].shape != launches[i]->operation.batch_key)
            return false;
    return true;
}

/* A change affects later launches of the executable only, so earlier ones may still be running. */
bool chain_launch(struct chain *chain, struct queued_launch *const *launches) {
    for (size_t i = 0; i < chain->length; i++) {
        struct link *link = &chain->links[i];
        CUDA_KERNEL_NODE_PARAMS node = node_of(launches[i]);
        if (holds(link, &node))
            continue;
        if (driver.cuGraphExecKernelNodeSetParams_v2(chain->executable, link->node, &node) !=
            CUDA_SUCCESS)
            return false;
        note_held(link, &node);
    }
    return driver.cuGraphLaunch(chain->executable, launches[0]->stream) == CUDA_SUCCESS;
}
