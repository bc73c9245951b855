/* Nothing is queued while any stream is being captured. Everything here needs the lock. */
#ifndef APEX_CAPTURES_H
#define APEX_CAPTURES_H

#include "base.h"

bool is_capturing(void);
/* Changes when a capture begins or ends. */
uint64_t captures_generation(void);
void captures_stream_gone(CUstream stream);
void captures_context_gone(CUcontext context);

#endif
