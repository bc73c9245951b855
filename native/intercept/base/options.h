/* The shim's settings, read once from the environment. */
#pragma once

#include "base/base.h"

#define NOT_SET UINT64_MAX

struct options {
    unsigned features; /* bit i: feature i is enabled */
    bool observe;
    bool always_defer;
    unsigned lag_microseconds;
    bool driver_logs_to_file;
    char run[33]; /* empty outside `apex run` */
};

const struct options *options(void);
bool feature_is_wanted(enum apex_feature feature);
/* For a feature's own variables. The number is shifted left, or NOT_SET. */
uint64_t setting_number(const char *name, unsigned shift);
bool setting_is(const char *name, const char *value);
/* Whether a variable of another library is set to anything but 0. */
bool variable_is_on(const char *name);
