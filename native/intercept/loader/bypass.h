/* Finds loaded code that can reach the driver, cuBLAS or CUPTI without passing APEX. */
#ifndef APEX_BYPASS_H
#define APEX_BYPASS_H

#include "loader/object.h"

/* Checks `first` and every object after it. Needs the loader's lock, and the driver loaded. */
void bypass_check(const struct link_map *first);

#endif
