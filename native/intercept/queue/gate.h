/* Whether work may be queued now. */
#pragma once

#include "state/streams.h"

/* These need the lock. */

/* APEX_ACTIVE while work may be queued. Without the lock, it may be out of date. */
enum apex_reason gate_reason(void);
/* The same for one stream. */
enum apex_reason gate_reason_for(struct target target);
/* Whether only the verdict keeps work from being queued. */
bool gate_is_shut_by_verdict(void);
/* Whether queueing pays: APEX_ACTIVE, or why not. */
void gate_set_verdict(enum apex_reason verdict);
/* For a reason that passes: each gate_close() is undone by a gate_open(). */
void gate_close(enum apex_reason reason);
void gate_open(enum apex_reason reason);

/* Acts on `apex off`. Must not have the lock. */
void gate_obey_switch(void);
