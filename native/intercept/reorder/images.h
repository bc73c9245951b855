/* Which module image each library, module and kernel handle came from. */
#ifndef APEX_IMAGES_H
#define APEX_IMAGES_H

#include "core/lock.h"
#include "loader/entry.h"

struct image;

struct origin {
    struct image *image; /* NULL if APEX did not see it load */
    struct code *code;   /* for a kernel, once it has been needed */
    bool owns_image, ends_with_context;
};

handler image_load, image_unload, image_look_up;
void images_forget_contexts(void);
/* A graph names a captured CUkernel by its function in the context. */
void images_note_function_of(CUkernel kernel);

/* Guards origins, images and codes. Taken before "the lock". */
extern struct spinlock images_lock;

/* These need it. */

/* NULL if memory ran out. */
struct origin *origin_of_kernel(void *handle);
/* Sends it to the scheduler, once. Returns the letter's number, or 0. */
uint32_t image_letter(struct image *image);

#endif
