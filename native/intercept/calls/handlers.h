/* Class NAME of functions.txt is handled by on_NAME(). Features stand in front of those. */
#pragma once

#include "loader/entry.h"

#define CLASS_HANDLER(name) handler on_##name;
EACH_HANDLER(CLASS_HANDLER)
#undef CLASS_HANDLER

/* From a feature's handler: passes the call on as if the feature were not there. */
int call_inner(enum apex_feature feature, struct entry *entry, word *args);
