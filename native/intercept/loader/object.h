/* Reads loaded ELF objects in place.
 *
 * Never use dl_iterate_phdr. Its lock is held around the program's callbacks, which may wait for
 * anything, and a fork can leave it locked. The loader's lock, which dlsym takes, has neither
 * fault. */
#pragma once

#include <link.h>

#include "base/base.h"

struct object {
    const char *path; /* empty for the program itself */
    const char *soname;
    uintptr_t base;
    const ElfW(Phdr) * segments;
    size_t segment_count;
    const char *strings;
    const ElfW(Sym) * symbols;
    const uint32_t *gnu_hash, *sysv_hash;
    const ElfW(Half) * symbol_versions;
    const char *version_definitions, *version_needs;
    const ElfW(Rela) * relocations, *call_relocations; /* less the leading relative ones */
    size_t relocation_count, call_relocation_count;
    bool has_text_relocations;
};

/* The addresses that an object takes up. */
struct span {
    uintptr_t start, bytes;
};

static inline bool span_holds(struct span span, const void *address) {
    return (uintptr_t)address - span.start < span.bytes;
}

/* These take the loader's lock and clear dlerror, which few CUDA calls do without APEX. */

/* No object is loaded or unloaded by another thread meanwhile. */
void with_loader_lock(void (*run)(void *), void *data);
/* Visits objects in load order until `visit` returns true. */
bool objects_visit(bool (*visit)(const struct object *, void *), void *data);
bool object_at(const void *address, struct object *found);
/* Keeps it loaded for good. */
bool object_pin(const struct object *object);

/* These take no lock. */

/* The start of the loader's list, or NULL if the loader is not glibc's. */
const struct link_map *objects_first(void);
const struct link_map *object_shim_map(void);
struct object object_of(const struct link_map *map);

const ElfW(Phdr) * object_segment_at(const struct object *object, const void *address);
bool object_is_shim(const struct object *object);
bool object_is_driver(const struct object *object);
bool object_is_named(const struct object *object, const char *soname_prefix);
bool object_defines_version(const struct object *object, const char *version);

/* The default version, as dlsym would find it. */
const ElfW(Sym) * object_definition(const struct object *object, const char *name);
/* The same, and it seldom reads the name. */
const ElfW(Sym) *
    object_definition_hashed(const struct object *object, const char *name, uint32_t gnu_hash);
void *object_function(const struct object *object, const char *name);
/* The version that a symbol defines or needs, or NULL. */
const char *object_symbol_version(const struct object *object, const ElfW(Sym) * symbol);
/* Every import has an index below this. */
size_t object_import_limit(const struct object *object);

/* For code that runs while a sanitizer is still looking for the real strcmp. */
static inline bool is_same_name(const char *a, const char *b) {
    for (; *a == *b; a++, b++)
        if (!*a)
            return true;
    return false;
}
