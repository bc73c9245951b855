/* `batch`: submits a backlog of launches that repeats a known sequence as one graph. */
#pragma once

#include "queue/launches.h"

handler *batch_wrap(const struct function *function);
struct submitted batch_submit(uint64_t head, uint64_t tail);
enum queue_interest batch_review(struct review review);
void batch_drop_graphs(CUcontext context);
bool batch_release_memory(CUdevice device, size_t bytes);

struct chain;

/* Takes the place of chain_launch(), with data of its own for each chain that starts as NULL. */
struct chain_launcher {
    /* `ends` are the launches' positions. */
    bool (*launch)(void **data, struct chain *chain, struct queued_launch *const *launches,
                   const uint64_t *ends);
    void (*destroy)(void *data);
    size_t max_nodes; /* in all chains */
};

/* Before the first launch. */
void batch_use_launcher(const struct chain_launcher *chosen);
