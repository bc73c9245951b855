/* The shim's settings, read once from the environment. */
#ifndef APEX_OPTIONS_H
#define APEX_OPTIONS_H

#include "base.h"

struct options {
    unsigned features; /* bit i: feature i is enabled */
    bool observe;
    bool always_defer;
    unsigned lag_microseconds;
    char run[33]; /* empty outside `apex run` */
};

const struct options *options(void);
bool feature_is_wanted(enum apex_feature feature);

#endif
