/* The agent's trial runs and captures, and how they keep clear of the program's other threads. */
#pragma once

#include "loader/entry.h"

/* Nothing here may have the lock, unless it says so. */

bool is_own_stream(CUstream stream);
bool is_own_work(CUstream stream);
/* Whether the agent's capture takes the stream's work. */
bool is_own_capture(CUstream stream);
/* Runs an operation of the agent's with `run`. */
int own_call(handler *run, struct entry *entry, word *args);
int own_capture_begin(struct entry *entry, word *args);
int own_capture_end(struct entry *entry, word *args);

/* Around a call that would fail during the agent's capture, or spoil it. */
void capture_exclude(void);
void capture_allow(void);

/* Needs the lock. */
void own_stream_forget(CUcontext context);
