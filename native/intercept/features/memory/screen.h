/* Looks at the device addresses that a call names, before the driver does. Those in a held block
 * are hidden, and a block that the call shows to the outside is marked as exposed. */
#pragma once

#include "base/hooks.h"

handler screen_call;
