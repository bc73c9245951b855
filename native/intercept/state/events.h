/* The events that APEX may queue calls on. Everything here needs the lock. */
#pragma once

#include "base/base.h"

/* An event that this process made for itself. Interprocess events are never here, so calls on
 * them drain the queue and run inline. */
struct event {
    CUcontext context;
    uint64_t last_use, last_record;
    /* A wait fails on an event that a capture recorded, and a capture can do that unseen. */
    uint64_t uncaptured_in;
    bool has_timing, was_recorded;
};

/* Each returns NULL if there is none. What is removed is the caller's to free. */
struct event *event_find(word handle);
struct event *event_add(word handle);
struct event *event_remove(word handle);
/* NULL stands for every context. */
void events_forget(CUcontext context);
