/* `reorder`: runs a stream's independent kernels side by side. */
#pragma once

#include "loader/entry.h"

void reorder_start(void);
handler *reorder_wrap(const struct function *function);
enum queue_interest reorder_review(struct review review);
void reorder_note_tensor(word address, int64_t bytes);

extern bool reorder_keeps_every_plan; /* without timing it */
bool reorder_is_on(void);
/* A batch ran side by side, or will once the scheduler answers. */
void reorder_keep_queueing(void);
/* Shows why it is not acting, unless it has acted. Must not have the lock. */
void reorder_report(enum apex_reason reason);
