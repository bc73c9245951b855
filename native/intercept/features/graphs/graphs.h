/* `graphs`: the shim's side of the agent, which replays PyTorch's calls as CUDA graphs. */
#pragma once

#include "base/hooks.h"
#include "features/graphs/agent.h"

extern struct apex_graphs_state agent;

static inline bool graphs_is_on(void) { return PEEK(agent.is_on); }

void graphs_start(void);
void graphs_end(enum apex_reason reason);
enum queue_interest graphs_review(struct review review);
/* Wakes the agent if that is due. */
void graphs_count_launches(unsigned count);
void graphs_count_replayed(unsigned calls);
/* Nothing is queued while any thread has asked for that. Each true is undone by a false. */
void graphs_keep_inline(bool is_wanted);
