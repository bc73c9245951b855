/* Describes copies and fills without their addresses. Nothing here may have the lock. */
#pragma once

#include "features/graphs/agent.h"
#include "loader/entry.h"

/* Each sets `what`, and returns false unless the call stays within plain device memory. */
bool describe_copy(const struct entry *entry, const word *args, uint64_t what[4]);
bool describe_fill(const struct entry *entry, const word *args, uint64_t what[4]);
