/* Gives memory back when the program makes no call in which that could be done. */
#ifndef APEX_KEEPER_H
#define APEX_KEEPER_H

#include "base.h"

/* Needs the lock. After a block became held or doomed: true if keeper_start() must follow. */
bool keeper_is_needed(void);

/* These must not have it. */

bool keeper_was_ever_needed(void);
void keeper_start(void);
/* After the pool has stepped aside. If `is_last_chance`, the device can never be proven idle again,
 * so what cannot be released now waits for the program's next free or synchronize. */
void keeper_empty_pool(bool is_last_chance);

#endif
