/* Which queued operations on events other calls must come after. */
#pragma once

#include "base/base.h"

/* These need the lock. */

/* The position of the newest queued operation on an event that a launch's attributes name. */
uint64_t events_last_use_by_launch(const CUlaunchConfig *config);
/* The same for any event that a graph may record or wait for. */
uint64_t events_last_use_by_graphs(void);

/* These must not have it. */

/* Before a graph gets a node that records or waits for an event. */
void events_note_graph_node(void);
uint64_t event_last_record(CUevent event);
