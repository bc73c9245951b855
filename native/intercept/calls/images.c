/* Loading modules, and finding what is in them. functions.txt explains the signatures. */
#include <errno.h>
#include <stdlib.h>

#include "calls/handlers.h"
#include "state/images.h"

enum { ARG_OUTPUT, ARG_SOURCE };

int on_image_load(struct entry *entry, word *args) {
    const char *signature = entry->function->signature, *source = as_pointer(args[ARG_SOURCE]);
    int result = on_unordered(entry, args), saved_errno = errno;
    if (result != CUDA_SUCCESS || !features_want_images())
        return result;
    bool is_file = signature[1] == 'f';
    struct image_bytes bytes = is_file ? image_in_file(source) : image_in_memory(source);
    images_note_load(*(word *)as_pointer(args[ARG_OUTPUT]), signature[0] == 'm', bytes);
    if (is_file)
        free((void *)bytes.start);
    errno = saved_errno;
    return result;
}

int on_image_look_up(struct entry *entry, word *args) {
    const char *signature = entry->function->signature;
    int result = signature[1] == 'r' ? on_read(entry, args) : on_unordered(entry, args);
    if (result == CUDA_SUCCESS && features_want_images())
        images_note_look_up(*(word *)as_pointer(args[ARG_OUTPUT]), args[ARG_SOURCE],
                            signature[0] == 'm');
    return result;
}
