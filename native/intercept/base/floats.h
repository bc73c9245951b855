/* APEX's arithmetic must neither trap nor raise a flag in a program that watches for those. */
#pragma once

#include "base/base.h"

struct float_state {
    word control, status;
};

/* Gives the thread the default modes. Returns what floats_restore() needs. */
struct float_state floats_hold(void);
void floats_restore(struct float_state state);
