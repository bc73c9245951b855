#include "loader/bypass.h"

#include <ctype.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "loader/binding.h"
#include "loader/dlsym.h"
#include "loader/entry.h"
#include "loader/libc.h"

/* Whose calls an import lets an object make, the worst first. */
enum reach { DRIVER, LIBRARY, NEITHER };

static void report_bypass(enum reach reach, const struct object *object, const char *cause) {
    char detail[sizeof((struct apex_feature_state *)0)->detail];
    const char *name = *object->path ? basename(object->path) : "the program";
    (void)snprintf(detail, sizeof detail, "%.60s: %.60s", name, cause);
    features_note_bypass(reach == LIBRARY, detail);
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool blas_defines(const struct object *object, void *name) {
    return object_is_named(object, "libcublas") && object_function(object, name);
}

/* glibc's own libraries use these, but not to find the driver. */
static bool is_private_look_up(const struct object *object, const char *name) {
    return (is_same_name(name, "_dl_sym") || is_same_name(name, "_dl_vsym") ||
            is_same_name(name, "__libc_dlsym") || is_same_name(name, "__libc_dlvsym")) &&
           !object_defines_version(object, "GLIBC_PRIVATE");
}

static enum reach check_import(const struct object *object, const ElfW(Sym) * symbol) {
    char *name = (char *)object->strings + symbol->st_name;
    if (is_same_name(name, "dlsym") || is_same_name(name, "dlvsym")) {
        struct object shim = object_of(object_shim_map());
        const char *version = object_symbol_version(object, symbol);
        if (version && !object_defines_version(&shim, version))
            report_bypass(DRIVER, object, name);
        return DRIVER;
    }
    if (is_private_look_up(object, name))
        report_bypass(DRIVER, object, name);
    if (!starts_with(name, "cu"))
        return NEITHER;
    const struct function *row = function_named(name);
    bool is_profiler = row && row->kind == CLASS_profiler;
    bool is_blas = starts_with(name, "cublas") && !object_is_named(object, "libcublas");
    if (!is_profiler && !is_blas && !isupper((unsigned char)name[2]))
        return NEITHER;
    enum reach reach = is_blas ? LIBRARY : DRIVER;
    if (function_exported(name, object_symbol_version(object, symbol)))
        return reach;
    if (is_profiler ||
        (is_blas ? objects_visit(blas_defines, name) : !!binding_driver_symbol(name)))
        report_bypass(reach, object, name);
    return NEITHER;
}

/* It answers look-ups itself, and has the real dlsym. */
static bool is_interposer(const struct object *object) {
    return (object_function(object, "dlsym") || object_function(object, "dlvsym")) &&
           !object_defines_version(object, "GLIBC_PRIVATE");
}

static bool prefers_own_libraries(const struct object *object) {
    return dlsym_as(object, RTLD_DEFAULT, "dlsym", GLIBC_BASE_VERSION) !=
           dlsym_as(NULL, RTLD_DEFAULT, "dlsym", GLIBC_BASE_VERSION);
}

/* These can put work on the program's streams through the driver's private tables. */
static bool uses_private_tables(const struct object *object) {
    static const char *const names[] = {"libnvcuvid.", "libnvidia-encode.", "libnvidia-fbc.",
                                        "libnvidia-opticalflow.", "libnvoptix."};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (object_is_named(object, names[i]))
            return true;
    return false;
}

static void check_object(const struct object *object) {
    if (uses_private_tables(object))
        report_bypass(DRIVER, object, "has its own way into the driver");
    if (!object->segment_count)
        report_bypass(DRIVER, object, "loaded by an unknown loader");
    if (!object->symbols || object_is_shim(object) || object_is_driver(object) ||
        object_is_named(object, "libnvidia-"))
        return;
    if (is_interposer(object))
        report_bypass(DRIVER, object, "another interposer");
    if (object_function(object, "__gmon_start__"))
        report_bypass(DRIVER, object, "built for gprof, so new libraries go unseen");
    enum reach at_stake = NEITHER;
    for (size_t i = 1, limit = object_import_limit(object); i < limit; i++)
        if (object->symbols[i].st_shndx == SHN_UNDEF)
            at_stake = smaller(at_stake, check_import(object, &object->symbols[i]));
    if (at_stake != NEITHER && prefers_own_libraries(object))
        report_bypass(at_stake, object, "loaded with RTLD_DEEPBIND");
}

void bypass_check(const struct link_map *first) {
    for (const struct link_map *map = first; map; map = map->l_next) {
        struct object object = object_of(map);
        check_object(&object);
    }
}

static void check_namespace(void *member) {
    const struct link_map *map = member;
    while (map->l_prev)
        map = map->l_prev;
    for (map = map == objects_first() ? NULL : map; map; map = map->l_next) {
        struct object object = object_of(map);
        if (object_is_driver(&object))
            report_bypass(DRIVER, &object, "loaded with dlmopen");
    }
}

/* Nothing is preloaded into another namespace. */
USED_BY_STUBS void *bypass_dlmopen(Lmid_t namespace, const char *path, int flags) {
    struct object caller;
    void *handle = call_as(object_at(__builtin_return_address(0), &caller) ? &caller : NULL,
                           libc_next(LIBC_dlmopen), (word)namespace, (word)path, (word)flags);
    if (handle)
        with_loader_lock(check_namespace, handle);
    return handle;
}
