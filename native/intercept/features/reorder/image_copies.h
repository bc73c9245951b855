/* A module's image, kept until the scheduler needs it. */
#pragma once

#include "state/images.h"

struct note *image_copy_make(struct image_bytes image);
/* Needs `images_lock`. Sends it to the scheduler, once. Returns the message's number, or 0. */
uint32_t image_copy_message(struct origin *image);
