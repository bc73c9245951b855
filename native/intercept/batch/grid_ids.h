/* A graph gives its kernels the same %gridid at every launch. So a kernel is batched only if
 * nothing in its module reads that. */
#ifndef APEX_GRID_IDS_H
#define APEX_GRID_IDS_H

#include "core/mail.h"
#include "driver/image_format.h"

struct grid_id_check {
    enum { GRID_ID_MAY_BE_READ, GRID_ID_IS_UNUSED, GRID_ID_CODE_IS_PACKED } outcome;
    /* Only the control plane can unpack these entries of a fatbin. */
    const char *packed;
    size_t packed_bytes;
    void *owned;
    struct question question;
};

/* As the image loads. */
struct grid_id_check grid_id_check_begin(struct image_bytes image);
void grid_id_check_free(struct grid_id_check *check);
/* APEX_ACTIVE if the kernel may be batched. Takes the next step toward knowing, and never waits. */
enum apex_reason grid_id_check_advance(void *kernel);

#endif
