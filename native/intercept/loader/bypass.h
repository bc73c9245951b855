/* Finds loaded code that can reach the driver, cuBLAS or CUPTI without passing APEX. */
#pragma once

#include <link.h>

#include "base/base.h"

/* Checks `first` and every object after it. Needs the loader's lock, and the driver loaded. */
void bypass_check(const struct link_map *first);
