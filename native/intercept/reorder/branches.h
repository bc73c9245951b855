/* A chain's graphs with fewer edges: one for each structure that its arguments have had. */
#ifndef APEX_BRANCHES_H
#define APEX_BRANCHES_H

#include "batch/chain.h"

struct branches;

/* chain_launch(), side by side if a plan fits these arguments. Creates *branches when it first
 * needs them. `ends` are the launches' positions. */
bool branches_launch(struct branches **branches, struct chain *chain,
                     struct queued_launch *const *launches, const uint64_t *ends);
void branches_destroy(struct branches *branches);

#endif
