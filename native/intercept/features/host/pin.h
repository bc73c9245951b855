/* Confines a sleeping thread to one CPU for the moment in which it is woken. The program's own
 * affinity calls end that first, so they neither see it nor are undone by it. */
#pragma once

#include <sys/types.h>

#include "base/base.h"

/* A thread can be pinned only between these two, which it calls itself. The first returns NULL if
 * too many are. The second tells whether it was pinned. */
struct sleeper *pin_allow(const void *condition);
bool pin_forbid(struct sleeper *sleeper);

/* Pins a thread that sleeps on `condition` to the caller's CPU. If true, pin_end() must follow. */
bool pin_begin(const void *condition);
void pin_end(void);
