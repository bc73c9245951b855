#include "state/images.h"

#include <stdlib.h>

#include "base/hooks.h"
#include "base/map.h"
#include "state/driver.h"
#include "state/log.h"

struct spinlock images_lock;
static struct map origins;

static void free_origin(struct origin *origin) {
    for (size_t i = 0; i < COUNT_OF(origin->notes); i++)
        if (origin->notes[i])
            origin->notes[i]->destroy(origin->notes[i]);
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
    if (origin && origin->image == origin)
        map_remove_if(&origins, free_if_from, origin);
    if (origin)
        free_origin(origin);
}

static void remember(word handle, struct origin *origin) {
    forget(handle);
    if (!map_put(&origins, handle, (word)origin))
        free_origin(origin);
}

static void derive(word handle, word parent, bool is_in_context) {
    const struct origin *from = as_pointer(map_get(&origins, parent));
    const struct origin *known = as_pointer(map_get(&origins, handle));
    struct origin *image = from ? from->image : NULL;
    struct origin *origin = known && known->image == image ? NULL : calloc(1, sizeof *origin);
    if (!origin)
        return;
    origin->image = image;
    if (is_in_context)
        origin->context = from && from->context ? from->context : current_context();
    remember(handle, origin);
}

void images_note_load(word handle, bool is_in_context, struct image_bytes bytes) {
    struct origin *origin = calloc(1, sizeof *origin);
    if (!origin)
        return;
    origin->image = origin;
    origin->context = is_in_context ? current_context() : NULL;
    features_image_loaded(origin, bytes);
    spin_lock(&images_lock);
    remember(handle, origin);
    spin_unlock(&images_lock);
}

void images_note_look_up(word handle, word parent, bool is_in_context) {
    spin_lock(&images_lock);
    derive(handle, parent, is_in_context);
    spin_unlock(&images_lock);
}

void images_forget(void *handle) {
    spin_lock(&images_lock);
    forget((word)handle);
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
