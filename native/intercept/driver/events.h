#ifndef APEX_EVENTS_H
#define APEX_EVENTS_H

#include "base.h"

/* These need the lock. */

/* NULL unless the event is known. */
CUcontext event_context(CUevent event);
/* The position of the newest queued operation on any event. */
uint64_t events_last_use(void);
/* NULL stands for every context. */
void events_forget(CUcontext context);

/* Must not have it. */
uint64_t event_last_record(CUevent event);

#endif
