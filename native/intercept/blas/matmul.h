/* What the library does inside a matrix call, as the driver hooks see it. */
#ifndef APEX_MATMUL_H
#define APEX_MATMUL_H

#include "loader/entry.h"

/* During a trial: the inline run that decides whether a shape can be queued. */
void matmul_note_trial_call(const struct entry *entry, const word *args);
void matmul_note_launch(void *kernel, const struct apex_record *record);
/* During a queued operation. */
void matmul_note_queued_call(const struct entry *entry);

#endif
