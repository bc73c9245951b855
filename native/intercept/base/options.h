/* The shim's settings, read once from the environment. */
#pragma once

#include "base/base.h"

#define NOT_SET UINT64_MAX

struct options {
    unsigned features; /* bit i: feature i is enabled */
    bool observe;
    bool always_defer;
    bool always_reorder; /* with no trial */
    unsigned lag_microseconds;
    bool pool_ignores_plan, driver_logs_to_file;
    uint64_t pool_bytes, spill_bytes, spill_refusals; /* each may be NOT_SET */
    char run[33];                                     /* empty outside `apex run` */
};

const struct options *options(void);
bool feature_is_wanted(enum apex_feature feature);
/* Whether a variable of another library is set to anything but 0. */
bool variable_is_on(const char *name);
