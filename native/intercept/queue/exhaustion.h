/* The driver has run out of memory. Nothing here may have the lock. */
#pragma once

#include "loader/entry.h"

/* Releases all that APEX holds on the current device. False if it never held anything. */
bool exhaustion_relieve(void);
/* Does that and repeats a call that has just failed, if repeating is harmless. Returns its result.
 */
int exhaustion_retry(struct entry *entry, const word *args);
/* Runs a call that was queued, or that a queued one makes. Its caller cannot try again, so this
 * does for a while. */
int call_queued(struct entry *entry, const word *args);
/* For the report, when the program is about to be told. */
void exhaustion_note(size_t requested_bytes);
