/* The process's contexts, its captures, and when APEX may use a context for itself. */
#pragma once

#include "base/base.h"

/* Changes whenever a context handle may have come to mean something else, or its flags changed. */
uint64_t contexts_generation(void);
void contexts_note_new(CUdevice device);
/* Whether the process has ever had more than one. */
bool contexts_are_several(void);
/* Whether it has ever had more than one on the same device. */
bool contexts_share_a_device(void);
/* Whether one may have been given access to another's memory. */
bool contexts_have_peers(void);
void contexts_note_peers(void);
bool error_ends_context(int result);
/* Without the lock, a capture may begin or end right after. */
bool is_capturing(void);
void context_use_end(void);

/* These need the lock. */

/* Changes the generation. */
void contexts_outdate(void);
/* `change` is 1 as a capture begins, and -1 as it ends. */
void captures_count(int change);
/* Changes when a capture begins or ends. */
uint64_t captures_generation(void);
/* A capture or a teardown does not begin until context_use_end(), so APEX may use a context.
 * False, and needing no end, if one is under way. */
bool context_use_begin(void);
bool contexts_are_usable(void);

/* These must not have it. */

/* Waits for the uses that have begun. */
void contexts_await_uses(void);
/* Also keeps new ones from beginning, until contexts_resume_uses(). */
void contexts_pause_uses(void);
void contexts_resume_uses(void);
