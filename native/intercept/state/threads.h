/* The program's threads, and APEX's own. */
#pragma once

#include "base/base.h"

/* Gives the calling thread a slot in the segment until it exits. */
void thread_register(void);
/* Starts a detached thread that takes none of the program's signals. */
bool thread_start(void *(*run)(void *), const char *name);
