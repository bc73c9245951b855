/* A chain of kernel nodes, launched again and again with new arguments. */
#pragma once

#include "queue/launches.h"

enum { MAX_CHAIN_LENGTH = 128 };

struct chain;

/* NULL on any failure. */
struct chain *chain_build(struct queued_launch *const *launches, size_t count);
/* The same with only these edges, which have been checked. */
struct chain *chain_build_branched(struct queued_launch *const *launches, size_t count,
                                   const struct apex_edge *edges, size_t edge_count);
void chain_destroy(struct chain *chain);
size_t chain_length(const struct chain *chain);
/* `launches` has the chain's length. */
bool chain_fits(const struct chain *chain, struct queued_launch *const *launches);
/* False if nothing was launched. */
bool chain_launch(struct chain *chain, struct queued_launch *const *launches);
