#include "reorder/image_copies.h"

#include <stdlib.h>
#include <string.h>

#include "core/mail.h"
#include "driver/driver.h"
#include "reorder/reorder.h"

enum { MAX_COPIED_BYTES = 512 << 20 };

static size_t copied_bytes;

struct image_copy image_copy_make(struct image_bytes image) {
    struct image_copy copy = {.size = image.size};
    if (!reorder_is_on() || driver_ignores_machine_code() || !image.size ||
        image.size > APEX_MAX_IMAGE_BYTES)
        return copy;
    if (!image.is_runtimes && PEEK(copied_bytes) < MAX_COPIED_BYTES)
        copy.owned = malloc(image.size);
    if (copy.owned) {
        memcpy(copy.owned, image.start, image.size);
        ADD(copied_bytes, image.size);
    }
    copy.bytes = image.is_runtimes ? image.start : copy.owned;
    copy.head_checksum = apex_checksum(0, image.start, smaller(image.size, APEX_IMAGE_HEAD_BYTES));
    return copy;
}

void image_copy_free(struct image_copy *copy) {
    if (copy->owned)
        ADD(copied_bytes, -copy->size);
    free(copy->owned);
    copy->bytes = copy->owned = NULL;
}

uint32_t image_copy_letter(struct image_copy *copy) {
    if (copy->bytes) {
        struct apex_letter letter = {.kind = APEX_LETTER_IMAGE, .detail = copy->head_checksum};
        copy->letter =
            mail_send(letter, &(struct iovec){(void *)copy->bytes, copy->size}, 1).number;
        image_copy_free(copy);
    }
    return copy->letter;
}
