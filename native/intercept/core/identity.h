#ifndef APEX_IDENTITY_H
#define APEX_IDENTITY_H

#include "base.h"

/* Says who this process is. The driver must be initialised. */
void identity_describe(struct apex_identity *identity);

#endif
