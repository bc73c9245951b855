/* Runs the agent's boot.py in the process's own Python. */
#pragma once

#include "base/base.h"

/* Before the program can change its folder. */
void python_find_agent(void);
/* Has the main thread run it soon. False if there is no running Python with PyTorch. One thread at
 * a time. */
bool python_wake_agent(void);
