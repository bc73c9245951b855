/* Contexts and modules going away, and what APEX must then forget. */
#ifndef APEX_CONTEXTS_H
#define APEX_CONTEXTS_H

#include "core/call.h"

/* Changes whenever a context handle may have come to mean something else, or its flags changed. */
uint64_t contexts_generation(void);
/* Changes it. Needs the lock. */
void contexts_outdate(void);
/* Whether the process has ever had more than one. */
bool contexts_are_several(void);
/* Whether it has ever had more than one on the same device. */
bool contexts_share_a_device(void);
/* Whether one may have been given access to another's memory. */
bool contexts_have_peers(void);
void contexts_note_peers(void);
bool error_ends_context(int result);
/* After an error that spoils its context, calls run inline again, and so fail at once. */
void contexts_note_error(int result);

/* Runs a call that outdates what APEX knows, with nothing queued from before it starts until
 * state_change_end(). Returns with the lock held. */
struct call state_change_begin(struct entry *entry, const word *args, struct order order);
int state_change_end(const struct call *call);

#endif
