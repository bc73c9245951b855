/* What the kernel says about this process's share of the machine. */
#pragma once

#include "base/base.h"

/* Reads the start of a file as a string, which is empty on failure. */
void system_text(const char *path, char *text, size_t size);
/* The number after `label` near the start of a file. */
uint64_t system_number(const char *path, const char *label, uint64_t otherwise);

/* By this thread's affinity and the cgroup's quota. */
unsigned system_usable_cores(void);

struct memory {
    uint64_t limit, available;
};
/* The tightest of the machine and the cgroups above this process. */
struct memory system_memory(void);
