/* Calls that outdate what APEX knows. */
#pragma once

#include "queue/drain.h"
#include "queue/payoff.h"

/* After an error that spoils its context, calls run inline again, and so fail at once. */
void contexts_note_error(int result);

/* Runs such a call, with nothing queued from before it starts until state_change_end(). Returns
 * with the lock held. */
struct call state_change_begin(struct entry *entry, const word *args, struct order order);
int state_change_end(const struct call *call);
