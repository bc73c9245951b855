/* The shim's start, and what it does at a fork. */
#pragma once

#include "base/base.h"

/* Starts the shim if the driver is initialised. Returns whether it is running. */
bool process_start(void);
