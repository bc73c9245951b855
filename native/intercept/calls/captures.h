/* Nothing is queued while any stream is being captured. Everything here needs the lock. */
#pragma once

#include "base/base.h"

void captures_stream_gone(CUstream stream);
void captures_context_gone(CUcontext context);
