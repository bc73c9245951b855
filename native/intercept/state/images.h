/* Which module image each library, module and kernel handle came from. */
#pragma once

#include "base/lock.h"
#include "state/image_format.h"

/* The first member of what a feature keeps for a handle. */
struct note {
    void (*destroy)(struct note *);
};

struct origin {
    struct origin *image; /* of its module or library; NULL if APEX did not see that load */
    CUcontext context;    /* NULL for a library and its CUkernels, which outlive contexts */
    struct note *notes[APEX_FEATURE_COUNT];
};

void images_note_load(word handle, bool is_in_context, struct image_bytes bytes);
void images_note_look_up(word handle, word parent, bool is_in_context);
/* Before the driver frees a module's or library's handle, which another thread may then get. */
void images_forget(void *handle);
/* NULL stands for every context. */
void images_forget_context(CUcontext context);

/* Guards origins and all that they lead to. Taken before "the lock". */
extern struct spinlock images_lock;

/* Needs it. NULL if memory ran out. */
struct origin *origin_of_kernel(void *handle);
