/* Keeps the threads that matter where their caches are, inside the program's own affinity. */
#pragma once

#include "base/base.h"

/* On every launch. */
void placement_of_launcher(void);
/* From the submit thread, now and then. */
void placement_of_submitter(void);
