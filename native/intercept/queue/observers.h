/* Debuggers and profilers, which must see each launch on the thread that made it. */
#pragma once

#include "base/base.h"

void observers_check_environment(void);
void observers_check_tracer(void);
