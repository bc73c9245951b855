/* The driver logs every call that fails, and some of APEX's questions can be answered only by a
 * failure. This keeps those out of the log as the program sees it. */
#ifndef APEX_LOGS_H
#define APEX_LOGS_H

#include "base.h"

/* False if the driver writes its log to a file by itself. */
bool logs_can_be_muted(void);
/* Around such a question. It must not wait: what other threads log meanwhile is left out of dumps.
 */
void logs_mute(void);
void logs_unmute(void);

#endif
