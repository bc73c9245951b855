#include "features/graphs/signatures.h"

#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "base/map.h"
#include "record/trace.h"

static struct map signatures, names; /* by handle, and by hash */

static const char *lasting_name(const char *name, word hash) {
    char *kept = as_pointer(map_get(&names, hash));
    if (kept)
        return kept;
    size_t bytes = strlen(name) + 1;
    kept = map_create_object(&names, hash, bytes);
    return kept ? memcpy(kept, name, bytes) : NULL;
}

static COLD const struct signature *learn(void *kernel) {
    struct parameter_place places[MAX_PARAMETERS];
    bool is_function = false;
    unlock();
    const char *name = kernel_name(kernel, &is_function);
    int count = name ? kernel_places(kernel, places, &is_function) : -1;
    lock();
    struct signature *signature = map_object(&signatures, kernel);
    if (signature || !name)
        return signature;
    word hash = hash_bytes(0, name, strlen(name));
    size_t bytes = count > 0 ? (size_t)count * sizeof *places : 0;
    name = lasting_name(name, hash);
    signature =
        name ? map_create_object(&signatures, (word)kernel, sizeof *signature + bytes) : NULL;
    if (signature) {
        *signature = (struct signature){name, hash, trace_name(name), count};
        memcpy(signature->places, places, bytes);
    }
    return signature;
}

const struct signature *signature_of(void *kernel) {
    const struct signature *known = map_object(&signatures, kernel);
    return known ? known : learn(kernel);
}

void signatures_forget(void) { map_free_objects(&signatures); }
