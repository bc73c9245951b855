/* What stubs.S and the C code agree on. */
#pragma once

#include "loader/processor.h"
#include "table.h"

#define ENTRY_BYTES 64
#define ENTRY_TARGET 0
#define ENTRY_REAL 8
#define ENTRY_WORDS 16
#define STUB_BYTES 32
/* For pointers that cuGetProcAddress returns, and for functions that the table lacks. */
#define SPARE_ENTRIES 3072
#define MAX_WORDS 24
/* Every processor passes at least this many arguments in registers. */
#define REGISTER_WORDS 6

/* c10::reportMemoryUsageToProfiler(void *, int64_t, size_t, size_t, c10::Device) */
#define TORCH_MEMORY_REPORT "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

#ifndef __ASSEMBLER__
#include "base/base.h"

#pragma GCC visibility push(hidden)
extern char stubs[], libc_stubs[], stubs_end[];
extern char route_around[], route_before[], route_read[], route_query[];
void *call_from(word first, word second, word third, void *function, const void *via);
#pragma GCC visibility pop

static inline bool is_any_stub(const void *address) {
    return (uintptr_t)address - (uintptr_t)stubs < (uintptr_t)stubs_end - (uintptr_t)stubs;
}
#endif
