#include "loader/bypass.h"

#include <ctype.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "core/gate.h"
#include "loader/binding.h"
#include "loader/entry.h"
#include "loader/shadowing.h"

enum { MAX_SUSPECTS = 16, DETAIL_BYTES = sizeof((struct apex_feature_state *)0)->detail };

bool bypass_is_watching;
static uint64_t objects_checked;

/* Filled while the object list is locked. Acting on it may wait, so that comes afterwards. */
struct scan {
    size_t position, first;
    bool check_scope;
    char details[APEX_FEATURE_COUNT][DETAIL_BYTES];
    size_t suspect_count;
    struct suspect {
        struct object object;
        enum apex_feature feature;
    } suspects[MAX_SUSPECTS];
};

static void blame(struct scan *scan, enum apex_feature feature, const struct object *object,
                  const char *cause) {
    const char *name = *object->path ? basename(object->path) : "the program";
    (void)snprintf(scan->details[feature], DETAIL_BYTES, "%.60s: %.60s", name, cause);
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool driver_defines(const struct object *object, void *name) {
    return object_is_driver(object) && object_function(object, name);
}

static bool blas_defines(const struct object *object, void *name) {
    return object_is_named(object, "libcublas") && object_function(object, name);
}

/* Returns the feature that depends on seeing this import, or APEX_FEATURE_COUNT. */
static enum apex_feature check_import(struct scan *scan, const struct object *object,
                                      const ElfW(Sym) * symbol) {
    char *name = (char *)object->strings + symbol->st_name;
    if (strcmp(name, "dlsym") == 0)
        return APEX_SUBMIT;
    if (!starts_with(name, "cu"))
        return APEX_FEATURE_COUNT;
    const struct function *row = function_named(name);
    bool is_profiler = row && row->kind == CLASS_profiler;
    bool is_blas = starts_with(name, "cublas") && !object_is_named(object, "libcublas");
    if (!is_profiler && !is_blas && !isupper((unsigned char)name[2]))
        return APEX_FEATURE_COUNT;
    enum apex_feature feature = is_blas ? APEX_BLAS : APEX_SUBMIT;
    if (function_exported(name, object_symbol_version(object, symbol)))
        return feature;
    if (is_profiler || objects_visit(is_blas ? blas_defines : driver_defines, name))
        blame(scan, feature, object, name);
    return APEX_FEATURE_COUNT;
}

/* An interposer that takes dlsym from dlvsym never calls APEX's. */
static bool is_interposer(const struct object *object, bool imports_dlvsym) {
    if (object_function(object, "dlsym"))
        return !object_is_named(object, "libc.so") && !object_is_named(object, "libdl.so");
    static const char *const usual[] = {"cuInit", "cuLaunchKernel", "cuMemAlloc_v2",
                                        "cuGetProcAddress", "cuGetProcAddress_v2"};
    for (size_t i = 0; imports_dlvsym && i < COUNT_OF(usual); i++)
        if (object_function(object, usual[i]))
            return true;
    return false;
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

static bool scan_object(const struct object *object, void *data) {
    struct scan *scan = data;
    if (scan->position++ < scan->first || !object->symbols)
        return false;
    if (uses_private_tables(object))
        blame(scan, APEX_SUBMIT, object, "has its own way into the driver");
    if (object_is_shim(object) || object_is_driver(object) || object_is_named(object, "libnvidia-"))
        return false;
    enum apex_feature at_stake = APEX_FEATURE_COUNT;
    bool imports_dlvsym = false;
    for (size_t i = 1, limit = object_import_limit(object); i < limit; i++) {
        const ElfW(Sym) *symbol = &object->symbols[i];
        if (symbol->st_shndx != SHN_UNDEF)
            continue;
        imports_dlvsym |= strcmp(object->strings + symbol->st_name, "dlvsym") == 0;
        at_stake = smaller(at_stake, check_import(scan, object, symbol));
    }
    if (is_interposer(object, imports_dlvsym))
        blame(scan, APEX_SUBMIT, object, "another interposer");
    if (scan->check_scope && at_stake != APEX_FEATURE_COUNT)
        scan->suspects[scan->suspect_count++] = (struct suspect){*object, at_stake};
    return scan->suspect_count == MAX_SUSPECTS;
}

static void run_scan(size_t first, bool check_scope) {
    struct scan scan = {.first = first, .check_scope = check_scope};
    for (bool has_more = true; has_more; scan.first = scan.position) {
        scan.position = scan.suspect_count = 0;
        has_more = objects_visit(scan_object, &scan);
        for (const struct suspect *at = scan.suspects; at < scan.suspects + scan.suspect_count;
             at++)
            if (dlsym_from(&at->object, RTLD_DEFAULT, "dlsym") !=
                dlsym_from(NULL, RTLD_DEFAULT, "dlsym"))
                blame(&scan, at->feature, &at->object, "loaded with RTLD_DEEPBIND");
    }
    for (unsigned feature = 0; feature < APEX_FEATURE_COUNT; feature++)
        if (scan.details[feature][0])
            step_aside(feature, APEX_BYPASSED, scan.details[feature]);
}

void bypass_start(void) {
    objects_checked = objects_loaded();
    POKE(bypass_is_watching, true);
}

void bypass_check_all_objects(void) {
    bypass_check_new_objects();
    run_scan(0, false);
}

static bool count_object(const struct object *object, void *count) {
    (void)object;
    ++*(size_t *)count;
    return false;
}

void bypass_check_new_objects(void) {
    uint64_t loaded = objects_loaded(), checked = PEEK(objects_checked);
    if (loaded == checked)
        return;
    /* New objects join the end of the list. */
    size_t count = 0;
    objects_visit(count_object, &count);
    run_scan(excess(count, objects_loaded() - checked), true);
    POKE(objects_checked, loaded);
}

/* Every object's _init calls this weak symbol if anything defines it. That is after relocation
 * and before its constructors: the last moment to drain before new code can reach the driver. */
EXPORTED void __gmon_start__(void) {
    shadowing_repair();
    if (PEEK(bypass_is_watching))
        bypass_check_new_objects();
}
