#include "features/reorder/image_copies.h"

#include <stdlib.h>
#include <string.h>

#include "record/messages.h"
#include "state/driver.h"

enum { MAX_COPIED_BYTES = 512 << 20 };

struct image_copy {
    struct note note;
    const void *bytes;
    void *owned; /* unless the bytes are the runtime's */
    size_t size;
    uint64_t head_checksum; /* tells if the runtime's have since made way for others */
    uint32_t message;
};

static size_t copied_bytes;

static void drop_bytes(struct image_copy *copy) {
    if (copy->owned)
        ADD(copied_bytes, -copy->size);
    free(copy->owned);
    copy->bytes = copy->owned = NULL;
}

static void destroy(struct note *note) {
    drop_bytes((struct image_copy *)note);
    free(note);
}

struct note *image_copy_make(struct image_bytes image) {
    bool is_usable =
        !driver_ignores_machine_code() && image.size && image.size <= APEX_MAX_IMAGE_BYTES;
    struct image_copy *copy = is_usable ? malloc(sizeof *copy) : NULL;
    if (!copy)
        return NULL;
    *copy = (struct image_copy){{destroy}, .size = image.size};
    if (!image.is_runtimes && PEEK(copied_bytes) < MAX_COPIED_BYTES)
        copy->owned = malloc(image.size);
    if (copy->owned) {
        memcpy(copy->owned, image.start, image.size);
        ADD(copied_bytes, image.size);
    }
    copy->bytes = image.is_runtimes ? image.start : copy->owned;
    copy->head_checksum = apex_checksum(0, image.start, smaller(image.size, APEX_IMAGE_HEAD_BYTES));
    return &copy->note;
}

uint32_t image_copy_message(struct origin *image) {
    struct image_copy *copy = image ? (struct image_copy *)image->notes[APEX_REORDER] : NULL;
    if (copy && copy->bytes) {
        struct apex_message message = {.kind = APEX_MESSAGE_IMAGE, .detail = copy->head_checksum};
        copy->message =
            message_send(message, &(struct iovec){(void *)copy->bytes, copy->size}, 1).number;
        drop_bytes(copy);
    }
    return copy ? copy->message : 0;
}
