/* The driver logs every call that fails, and some of APEX's questions can be answered only by a
 * failure. This keeps those out of the log as the program sees it. */
#pragma once

#include "base/base.h"

/* False if the driver writes its log to a file by itself. */
bool logs_can_be_muted(void);
/* Around such a question. It must not wait: what other threads log meanwhile is left out of dumps.
 */
void logs_mute(void);
void logs_unmute(void);
/* Whether this thread is between those two. */
bool logs_are_muted(void);

/* Before the program gets an iterator, so that a dump from there starts where an excerpt does. */
void logs_keep_new(void);
/* The program's newest messages after an iterator, which it advances, for the caller to free.
 * NULL if the driver's own dump would hold none of APEX's. */
char *logs_text_since(CUlogIterator *iterator, size_t most_bytes);
