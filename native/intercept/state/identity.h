#pragma once

#include "base/base.h"

/* Says who this process is. The driver must be initialised. */
void identity_describe(struct apex_identity *identity);
