#include "loader/binding.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "loader/stubs.h"

static const struct object *adopted_driver;

/* A sanitizer's runtime calls dlsym before its own memory is set up. */
__attribute__((no_sanitize("address", "thread", "undefined"))) void *real_dlsym(void) {
    static void *real;
    void *found = PEEK(real);
    if (unlikely(!found)) {
        found = dlvsym(RTLD_NEXT, "dlsym", GLIBC_BASE_VERSION);
        POKE(real, found);
    }
    return found;
}

static const void *way_back_through(const struct object *object) {
    for (size_t i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        if (segment->p_type != PT_LOAD || (segment->p_flags & (PF_R | PF_X)) != (PF_R | PF_X))
            continue;
        const void *found =
            find_way_back(as_pointer(object->base + segment->p_vaddr), segment->p_filesz);
        if (found)
            return found;
    }
    return NULL;
}

void *dlsym_from(const struct object *object, void *handle, const char *name) {
    const void *via = object ? way_back_through(object) : NULL;
    if (via)
        return call_from(handle, name, real_dlsym(), via);
    /* Volatile, as a tail call would pass on this function's caller instead of the shim. */
    void *volatile found = ((void *(*)(void *, const char *))real_dlsym())(handle, name);
    return found;
}

bool binding_adopt_driver(const struct object *object) {
    /* Acquire and release publish the copy's contents. */
    const struct object *adopted = __atomic_load_n(&adopted_driver, __ATOMIC_ACQUIRE);
    if (!adopted) {
        struct object *copy = malloc(sizeof *copy);
        if (!copy)
            return false;
        *copy = *object;
        if (object_pin(object) &&
            __atomic_compare_exchange_n(&adopted_driver, &adopted, copy, false, __ATOMIC_ACQ_REL,
                                        __ATOMIC_ACQUIRE))
            return true;
        free(copy);
    }
    return adopted && adopted->base == object->base;
}

void *binding_driver_symbol(const char *name) {
    const struct object *adopted = __atomic_load_n(&adopted_driver, __ATOMIC_ACQUIRE);
    return adopted ? object_function(adopted, name) : NULL;
}

struct search {
    const char *name, *version;
    void *preferred;
    unsigned candidates;
    struct object object;
    struct binding best;
};

static bool consider(const struct object *object, void *data) {
    struct search *search = data;
    void *address = object_function(object, search->name);
    if (!address || object_is_shim(object))
        return false;
    const char *version = object_symbol_version(object, object_definition(object, search->name));
    if (search->version && version && strcmp(version, search->version) != 0)
        return false;
    bool is_genuine = search->version ? version != NULL : object_is_driver(object);
    search->candidates++;
    if (address == search->preferred || !search->best.address ||
        (is_genuine && !search->best.is_genuine)) {
        search->best = (struct binding){address, is_genuine};
        search->object = *object;
    }
    return address == search->preferred;
}

/* Remembers what it pinned, as pinning takes the loader's lock. */
static void pin_once(const struct object *object) {
    static uintptr_t pinned[16];
    static unsigned pinned_count;
    for (size_t i = 0; i < COUNT_OF(pinned); i++)
        if (PEEK(pinned[i]) == object->base)
            return;
    if (object_pin(object))
        POKE(pinned[ADD(pinned_count, 1) % COUNT_OF(pinned)], object->base);
}

static bool keep_if_driver(const struct object *object, void *found) {
    *(struct object *)found = *object;
    return object_is_driver(object);
}

struct binding binding_find(const char *name, const char *version) {
    struct search search = {.name = name, .version = version};
    objects_visit(consider, &search);
    if (search.candidates > 1) {
        /* The loader would have taken the next definition in the global scope. */
        search = (struct search){
            .name = name, .version = version, .preferred = dlsym_from(NULL, RTLD_NEXT, name)};
        (void)dlerror();
        objects_visit(consider, &search);
    }
    if (!search.best.address) {
        if (objects_visit(keep_if_driver, &search.object))
            binding_adopt_driver(&search.object);
    } else if (object_is_driver(&search.object)) {
        search.best.is_genuine = binding_adopt_driver(&search.object);
    } else {
        pin_once(&search.object);
    }
    return search.best;
}
