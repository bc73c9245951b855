/* The APEX_SIM_* variables that only NVML reads. docs/internals/simulator.md lists them. */
#ifndef SIM_SCENARIO_H
#define SIM_SCENARIO_H

#include "settings.h"

struct scenario {
    bool permitted, clock_locks, mig;
    unsigned pid_offset;
    uint64_t switch_ns, reserved_bytes;
    const char *name;
    double noise;
};

/* As ratios to those at the top setting. */
struct response {
    double time, power;
};

extern struct scenario scenario;

/* `level` is a setting over the highest one. */
struct response scenario_response(double level);

#endif
