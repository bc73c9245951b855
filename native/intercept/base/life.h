/* How far the shim has come in this process. */
#pragma once

#include "base/base.h"

/* FORKED is the child of a process that had initialised CUDA: its calls go straight to the driver.
 */
extern enum life { LIFE_WAITING, LIFE_STARTING, LIFE_RUNNING, LIFE_FORKED } life;

/* Acquire: everything that was set up at the start is visible. */
static inline bool process_is_running(void) {
    return __atomic_load_n(&life, __ATOMIC_ACQUIRE) == LIFE_RUNNING;
}

static inline bool process_is_forked(void) { return PEEK(life) == LIFE_FORKED; }
