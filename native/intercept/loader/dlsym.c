/* Runs before a sanitizer is ready: see EARLY_SOURCES in build_native.py. */
#include "loader/dlsym.h"

#include <dlfcn.h>

#include "loader/libc.h"
#include "loader/loading.h"
#include "loader/lookup.h"
#include "loader/stubs.h"

static const void *way_back_through(const struct object *object) {
    for (size_t i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *header = &object->segments[i];
        if (header->p_type != PT_LOAD || (header->p_flags & (PF_R | PF_X)) != (PF_R | PF_X))
            continue;
        const void *found =
            find_way_back(as_pointer(object->base + header->p_vaddr), header->p_filesz);
        if (found)
            return found;
    }
    return NULL;
}

void *call_as(const struct object *caller, void *function, word first, word second, word third) {
    const void *via = caller ? way_back_through(caller) : NULL;
    if (via)
        return call_from(first, second, third, function, via);
    /* Volatile, as a tail call would pass on this function's caller instead of the shim. */
    void *volatile result = ((void *(*)(word, word, word))function)(first, second, third);
    return result;
}

void *dlsym_as(const struct object *caller, void *handle, const char *name, const char *version) {
    return call_as(caller, libc_next(version ? LIBC_dlvsym : LIBC_dlsym), (word)handle, (word)name,
                   (word)version);
}

/* dlvsym finds the shim's hidden versions, and before glibc 2.36 so does RTLD_NEXT. */
static void *find_without_shim(const struct object *caller, void *handle, const char *name,
                               const char *version) {
    void *found = dlsym_as(caller, handle, name, version);
    if (!is_any_stub(found))
        return found;
    found = dlsym_as(NULL, RTLD_NEXT, name, version);
    if (found || handle != RTLD_DEFAULT)
        return found;
    /* The caller's own libraries come after the global ones. */
    found = dlsym_as(caller, RTLD_NEXT, name, version);
    return is_any_stub(found) ? dlsym_as(NULL, RTLD_NEXT, name, version) : found;
}

static void *look_up(void *handle, const char *name, const char *version, const void *from) {
    struct object object;
    const struct object *caller = object_at(from, &object) ? &object : NULL;
    void *found = find_without_shim(caller, handle, name, version);
    if (!found)
        return NULL;
    enum libc_function function = libc_function_named(name);
    /* MPI libraries patch the code of this one, to see the C library's own calls of it too. */
    if (function == LIBC_madvise)
        return found;
    /* An interposer that APEX passes calls to is given what follows it, so none goes in a circle.
     */
    if (function != LIBC_COUNT)
        return found == libc_next(function) ? libc_stub(function) : found;
    return caller && object_is_driver(caller) ? found : lookup_stand_in(name, found);
}

static void *wrapped_dlsym(void *handle, const char *name) {
    return look_up(handle, name, NULL, __builtin_return_address(0));
}

static void *wrapped_dlvsym(void *handle, const char *name, const char *version) {
    return look_up(handle, name, version, __builtin_return_address(0));
}

static void *choose(const char *name, enum libc_function function, void *wrapped) {
    if (name && libc_function_named(name) != LIBC_COUNT)
        return wrapped;
    bool may_be_cuda = name && name[0] == 'c' && name[1] == 'u';
    /* Not every library announces itself as it loads. */
    if (may_be_cuda || PEEK(loading_has_driver))
        loading_update();
    return may_be_cuda ? wrapped : libc_next(function);
}

/* These return where the export jumps, so that the caller's return address stays in place. */
USED_BY_STUBS void *dlsym_choose(void *unused, const word *args) {
    (void)unused;
    return choose(as_pointer(args[1]), LIBC_dlsym, (void *)wrapped_dlsym);
}

USED_BY_STUBS void *dlvsym_choose(void *unused, const word *args) {
    (void)unused;
    return choose(as_pointer(args[1]), LIBC_dlvsym, (void *)wrapped_dlvsym);
}
