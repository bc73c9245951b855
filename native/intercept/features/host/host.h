/* `host`: makes the CPU side of a launch-bound process faster. */
#pragma once

#include "base/hooks.h"

enum queue_interest host_review(struct review review);
/* Whether the process has proved launch-bound, and still is. */
bool host_is_active(void);
/* `malloc` is a preload that `apex run` adds; the shim only says whether it is there. */
void host_check_allocator(void);
