#include "driver/images.h"

#include <errno.h>
#include <stdlib.h>

#include "core/call.h"
#include "core/gate.h"
#include "core/map.h"
#include "driver/driver.h"
#include "driver/logs.h"
#include "reorder/codes.h"

enum { ARG_OUTPUT, ARG_SOURCE };

struct spinlock images_lock;
static struct map origins;

static void free_origin(struct origin *origin) {
    code_free(origin->code);
    if (origin->owns_image) {
        grid_id_check_free(&origin->image->grid_id);
        image_copy_free(&origin->image->copy);
        free(origin->image);
    }
    free(origin);
}

static bool free_if_from(word value, void *image) {
    struct origin *origin = as_pointer(value);
    bool is_from = origin->image == image;
    if (is_from)
        free_origin(origin);
    return is_from;
}

/* With all that came from it. */
static void forget(word handle) {
    struct origin *origin = as_pointer(map_remove(&origins, handle));
    if (origin && origin->owns_image)
        map_remove_if(&origins, free_if_from, origin->image);
    if (origin)
        free_origin(origin);
}

static struct origin *remember(word handle, struct origin known) {
    forget(handle);
    struct origin *origin = map_create_object(&origins, handle, sizeof *origin);
    if (origin)
        *origin = known;
    return origin;
}

static void derive(word handle, word parent, bool is_in_context) {
    const struct origin *from = as_pointer(map_get(&origins, parent));
    const struct origin *known = as_pointer(map_get(&origins, handle));
    struct origin origin = {.image = from ? from->image : NULL};
    if (known && known->image == origin.image)
        return;
    if (is_in_context)
        origin.context = from && from->context ? from->context : current_context();
    remember(handle, origin);
}

static bool is_library_call(const struct entry *entry) {
    return entry->function->signature[0] == 'l';
}

/* `batch` needs to know what is in a kernel, and `reorder` in a batch or a graph. */
static bool are_wanted(void) {
    return !has_stepped_aside(APEX_BATCH) || !has_stepped_aside(APEX_REORDER);
}

static void note_image(const struct entry *entry, word handle, struct image_bytes bytes) {
    struct image *image = calloc(1, sizeof *image);
    if (!image)
        return;
    image->grid_id = grid_id_check_begin(bytes);
    image->copy = image_copy_make(bytes);
    struct origin origin = {.image = image,
                            .context = is_library_call(entry) ? NULL : current_context(),
                            .owns_image = true};
    spin_lock(&images_lock);
    if (!remember(handle, origin)) {
        grid_id_check_free(&image->grid_id);
        image_copy_free(&image->copy);
        free(image);
    }
    spin_unlock(&images_lock);
}

int on_image_load(struct entry *entry, word *args) {
    int result = on_unordered(entry, args), saved_errno = errno;
    if (result != CUDA_SUCCESS || !are_wanted())
        return result;
    bool is_file = entry->function->signature[1] == 'f';
    const char *source = as_pointer(args[ARG_SOURCE]);
    struct image_bytes bytes = is_file ? image_in_file(source) : image_in_memory(source);
    note_image(entry, *(word *)as_pointer(args[ARG_OUTPUT]), bytes);
    if (is_file)
        free((void *)bytes.start);
    errno = saved_errno;
    return result;
}

int on_image_look_up(struct entry *entry, word *args) {
    bool is_read = entry->function->signature[1] == 'r';
    int result = is_read ? on_read(entry, args) : on_unordered(entry, args);
    if (result != CUDA_SUCCESS || !are_wanted())
        return result;
    spin_lock(&images_lock);
    derive(*(word *)as_pointer(args[ARG_OUTPUT]), args[ARG_SOURCE], !is_library_call(entry));
    spin_unlock(&images_lock);
    return result;
}

void images_forget(void *handle) {
    spin_lock(&images_lock);
    forget((word)handle);
    spin_unlock(&images_lock);
}

void images_note_function_of(CUkernel kernel) {
    CUfunction function = NULL;
    if (driver.cuKernelGetFunction(&function, kernel) != CUDA_SUCCESS)
        return;
    spin_lock(&images_lock);
    derive((word)function, (word)kernel, true);
    spin_unlock(&images_lock);
}

static bool free_if_in(word value, void *context) {
    struct origin *origin = as_pointer(value);
    return origin->context && (!context || origin->context == context) &&
           free_if_from(value, origin->image);
}

void images_forget_context(CUcontext context) {
    spin_lock(&images_lock);
    map_remove_if(&origins, free_if_in, context);
    spin_unlock(&images_lock);
}

struct origin *origin_of_kernel(void *handle) {
    struct origin *origin = map_object(&origins, handle);
    if (origin)
        return origin;
    CUmodule module = NULL;
    logs_mute();
    driver.cuFuncGetModule(&module, handle);
    logs_unmute();
    derive((word)handle, (word)module, true);
    return map_object(&origins, handle);
}
