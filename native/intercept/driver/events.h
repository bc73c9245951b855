#ifndef APEX_EVENTS_H
#define APEX_EVENTS_H

#include "base.h"

/* These need the lock. */

/* NULL unless the event is known. */
CUcontext event_context(CUevent event);
/* The position of the newest queued operation on an event that a launch's attributes name. */
uint64_t events_last_use_by_launch(const CUlaunchConfig *config);
/* The same for any event that a graph may record or wait for. */
uint64_t events_last_use_by_graphs(void);
/* NULL stands for every context. */
void events_forget(CUcontext context);

/* These must not have it. */

/* Before a graph gets a node that records or waits for an event. */
void events_note_graph_node(void);
uint64_t event_last_record(CUevent event);

#endif
