/* What programs are told when they ask for a function by name, or for the name of a function. */
#pragma once

#include "base/base.h"

/* The stub for a function that dlsym has found, or the function itself if it needs none. */
void *lookup_stand_in(const char *name, void *found);
