/* Whether work may be queued now, and whether each feature has stepped aside. */
#ifndef APEX_GATE_H
#define APEX_GATE_H

#include "base.h"

/* These need the lock. */

/* APEX_ACTIVE while work may be queued. Without the lock, it may be out of date. */
enum apex_reason gate_reason(void);
/* Whether only the judge keeps work from being queued. */
bool gate_is_judged_shut(void);
/* The judge's verdict on `submit`. */
void gate_judge(enum apex_reason verdict);
/* For a reason that passes: each gate_close() is undone by a gate_open(). */
void gate_close(enum apex_reason reason);
void gate_open(enum apex_reason reason);
void feature_report(enum apex_feature feature, enum apex_reason reason, const char *detail);

/* These must not have it. */

void gate_start(void);
/* Turns a feature off for good and, unless it is only about memory, drains the queue. */
void step_aside(enum apex_feature feature, enum apex_reason reason, const char *detail);
/* Acts on `apex off`. */
void gate_obey_switch(void);

/* With or without. */
bool has_stepped_aside(enum apex_feature feature);

#endif
