/* `host`: makes the CPU side of a launch-bound process faster. */
#ifndef APEX_HOST_H
#define APEX_HOST_H

#include "base.h"

/* After each of the judge's windows. `bottleneck` is APEX_ACTIVE if launches were. */
void host_consider(enum apex_reason bottleneck, uint64_t ticks);
/* Whether the process has proved launch-bound, and still is. */
bool host_is_active(void);
/* `malloc` is a preload that `apex run` adds; the shim only says whether it is there. */
void host_report_allocator(void);

#endif
