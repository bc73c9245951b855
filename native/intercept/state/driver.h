/* The driver functions that APEX calls for its own purposes. A missing one is NULL. */
#pragma once

#include "loader/stubs.h"

enum { MIN_DRIVER_VERSION = 12040 }; /* brought cuFuncGetParamInfo */
enum { NO_DEVICE = -1 };

enum { MAX_FUNCTION_NAME = 64 };

#define EVENT_FUNCTIONS                                                                            \
    "cuCtxGetId cuEventCreate cuEventRecord cuEventElapsedTime cuStreamQuery cuEventQuery "        \
    "cuThreadExchangeStreamCaptureMode "

/* The build lists every `driver.NAME` that the sources use. */
extern struct driver {
#define DRIVER_FIELD(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)
    EACH_USED_FUNCTION(DRIVER_FIELD)
#undef DRIVER_FIELD
    int version;
} driver;

bool driver_is_initialised(void);
void driver_load(void);
/* Each of `names` ends in a space or the end. If true, `missing` is the first that it lacks. */
bool driver_lacks(const char *names, char missing[MAX_FUNCTION_NAME]);
/* NULL if there is none. */
CUcontext current_context(void);
/* NO_DEVICE if there is no current context. */
CUdevice current_device(void);
/* 0 if it is not known. */
uint64_t device_total_bytes(CUdevice device);
/* Such as 90, or 0. */
unsigned driver_architecture(CUdevice device);
/* Whether it was told to compile PTX even where a module has machine code. */
bool driver_ignores_machine_code(void);
/* Unlike a handle, it never comes to mean another context. 0 if there is none. */
word current_context_id(void);
/* Returns the thread's former mode. Unless it is relaxed, destroying a graph, freeing memory or
 * querying an event spoils a capture, even one that another thread has only just begun. */
CUstreamCaptureMode capture_mode_exchange(CUstreamCaptureMode mode);

enum memory_kind { NO_MEMORY, PLAIN_DEVICE_MEMORY, OTHER_MEMORY };
enum memory_kind memory_at(word address);
