/* Writes records and names into the segment. Everything here needs the lock. */
#pragma once

#include "base/base.h"

void trace_record(struct apex_record record);
/* Counts and records a launch. `reason` is APEX_ACTIVE if it was deferred. */
void trace_launch(struct apex_record record, enum apex_reason reason);
uint32_t trace_name(const char *name);
