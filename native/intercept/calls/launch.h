#pragma once

#include "queue/payoff.h"

/* Runs cuGraphLaunch after the queued work that any graph may depend on. */
struct call call_graph_inline(struct entry *entry, const word *args);
