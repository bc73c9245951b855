/* dlsym and dlvsym, whose answers depend on which object calls them. */
#pragma once

#include "loader/object.h"

/* Calls a function of the loader as if from `caller`, or with NULL from the shim. */
void *call_as(const struct object *caller, void *function, word first, word second, word third);
/* The real dlsym, or with a version the real dlvsym, called likewise. */
void *dlsym_as(const struct object *caller, void *handle, const char *name, const char *version);
