/* Whether each feature is acting, and why not. */
#pragma once

#include "base/base.h"

/* These need the lock. */

/* Has no effect once the feature is off. */
void feature_report(enum apex_feature feature, enum apex_reason reason, const char *detail);
/* False if it was off already. Only step_aside() calls it. */
bool status_turn_off(enum apex_feature feature, enum apex_reason reason, const char *detail);

/* With or without. */

/* Why it is off for good, or APEX_ACTIVE. */
enum apex_reason status_of(enum apex_feature feature);
static inline bool has_stepped_aside(enum apex_feature feature) { return status_of(feature); }
