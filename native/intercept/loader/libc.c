/* Runs before a sanitizer is ready: see EARLY_SOURCES in build_native.py. */
#include "loader/libc.h"

#include "loader/object.h"
#include "loader/stubs.h"

static const char *const names[] = {
#define LIBC_NAME(name) #name,
    EACH_LIBC_FUNCTION(LIBC_NAME)
#undef LIBC_NAME
};

/* The search ends at the C library, so it meets only objects that are never unloaded. */
static void *first_definition(const struct link_map *map, const char *name) {
    void *found = NULL;
    for (; map && !found; map = map->l_next) {
        struct object object = object_of(map);
        found = object_function(&object, name);
    }
    return found;
}

static COLD void *find_next(const char *name) {
    void *found = libc_is_glibc() ? first_definition(object_shim_map(), name) : NULL;
    /* The shim may have been opened, and not preloaded. */
    return found ? found : first_definition(objects_first(), name);
}

void *libc_next(enum libc_function function) {
    static void *next[LIBC_COUNT];
    if (unlikely(!PEEK(next[function])))
        POKE(next[function], find_next(names[function]));
    return PEEK(next[function]);
}

enum libc_function libc_function_named(const char *name) {
    enum libc_function function = 0;
    while (function < LIBC_COUNT && !is_same_name(name, names[function]))
        function++;
    return function;
}

enum libc_function libc_function_at(const void *stub) {
    return smaller(((uintptr_t)stub - (uintptr_t)libc_stubs) / STUB_BYTES, LIBC_COUNT);
}

void *libc_stub(enum libc_function function) { return libc_stubs + (size_t)function * STUB_BYTES; }

bool libc_is_glibc(void) { return objects_first(); }
