/* A chain's graphs with fewer edges: one for each structure that its arguments have had. */
#pragma once

#include "features/batch/batch.h"

/* Launches a chain side by side if a plan fits its arguments. */
extern const struct chain_launcher branches_launcher;
