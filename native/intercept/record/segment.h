/* This process's segment. It is private memory until segment_publish(), and stays so if no file
 * can be had. Anything may have overwritten it, so nothing read from it steers the shim. */
#pragma once

#include "base/base.h"

/* The largest page size of the supported systems: the file is mapped over this variable. */
enum { SEGMENT_ALIGNMENT = 65536 };
extern char segment_space[];

static inline struct apex_segment *segment_address(void) {
    return as_pointer(round_up((uintptr_t)segment_space, SEGMENT_ALIGNMENT));
}
#define segment segment_address()

/* Once it has its identity. */
void segment_publish(void);
/* For a fault in a file that was cut short: runs on without it. False for any other address. */
bool segment_leave_file(const void *fault);
/* Empty if it has no file. */
const char *segment_path(void);
/* Whether a file that large may be made where `file` is. */
bool segment_has_room(int file, size_t bytes);
/* Touches the file if a record at `now` ends a pause, in which readers may have gone to sleep.
 * Returns the time until which records need not call it. Needs the lock. */
uint64_t segment_wake_readers(uint64_t now);
void segment_at_exit(void);
void segment_after_fork(void);
