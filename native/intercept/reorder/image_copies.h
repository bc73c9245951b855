/* A module's image, kept until the scheduler needs it. */
#ifndef APEX_IMAGE_COPIES_H
#define APEX_IMAGE_COPIES_H

#include "driver/image_format.h"

struct image_copy {
    const void *bytes;
    void *owned; /* unless the bytes are the runtime's */
    size_t size;
    uint64_t head_checksum; /* tells if the runtime's have since made way for others */
    uint32_t letter;
};

/* Empty unless `reorder` is on. */
struct image_copy image_copy_make(struct image_bytes image);
void image_copy_free(struct image_copy *copy);
/* Needs `images_lock`. Sends it to the scheduler, once. Returns the letter's number, or 0. */
uint32_t image_copy_letter(struct image_copy *copy);

#endif
