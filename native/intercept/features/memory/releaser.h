/* Gives memory back when the program makes no call in which that could be done. */
#pragma once

#include "base/base.h"

/* Needs the lock. After a block became held or marked: true if releaser_start() must follow. */
bool releaser_claim_start(void);

/* These must not have it. */

bool releaser_was_ever_needed(void);
void releaser_start(void);
void pool_end(enum apex_reason reason);
