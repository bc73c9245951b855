#include "base/life.h"

#include "base/thread.h"

enum life life;
USED_BY_STUBS __thread struct thread self;
