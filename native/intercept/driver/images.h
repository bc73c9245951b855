/* Which module image each library, module and kernel handle came from. */
#ifndef APEX_IMAGES_H
#define APEX_IMAGES_H

#include "batch/grid_ids.h"
#include "core/lock.h"
#include "reorder/image_copies.h"

struct image {
    struct grid_id_check grid_id;
    struct image_copy copy;
};

struct origin {
    struct image *image; /* NULL if APEX did not see it load */
    struct code *code;   /* for a kernel, once `reorder` has needed it */
    CUcontext context;   /* NULL for a library and its CUkernels, which outlive contexts */
    bool owns_image;
};

/* Before the driver frees a module's or library's handle, which another thread may then get. */
void images_forget(void *handle);
/* NULL stands for every context. */
void images_forget_context(CUcontext context);
/* A graph names a captured CUkernel by its function in the context. */
void images_note_function_of(CUkernel kernel);

/* Guards origins and all that they lead to. Taken before "the lock". */
extern struct spinlock images_lock;

/* Needs it. NULL if memory ran out. */
struct origin *origin_of_kernel(void *handle);

#endif
