/* Follows libraries as they come and go. The work is done inside the program's own calls to the
 * loader, so that its CUDA calls need not wait for the loader's lock. */
#pragma once

#include "base/base.h"

extern bool loading_has_driver;

/* Catches up with the loader. Takes its lock, and clears dlerror. */
void loading_update(void);
/* From now on dlclose leaves the library with that address loaded. Takes no lock. */
void loading_keep(const void *address);
