/* Reads loaded ELF objects in place. Unlike dlsym, this takes no lock that a constructor holds
 * and leaves dlerror alone. */
#ifndef APEX_OBJECT_H
#define APEX_OBJECT_H

#include <link.h>

#include "base.h"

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
    const ElfW(Rela) * relocations, *call_relocations;
    size_t relocation_count, call_relocation_count;
    bool has_text_relocations;
};

/* Visits objects in load order until `visit` returns true. None can be unmapped meanwhile. */
bool objects_visit(bool (*visit)(const struct object *, void *), void *data);
/* How many objects have ever been loaded. */
uint64_t objects_loaded(void);
bool object_at(const void *address, struct object *found);

const ElfW(Phdr) * object_segment_at(const struct object *object, const void *address);
bool object_is_shim(const struct object *object);
bool object_is_driver(const struct object *object);
bool object_is_named(const struct object *object, const char *soname_prefix);
/* Keeps it loaded for good, because APEX holds addresses inside it. */
bool object_pin(const struct object *object);

const ElfW(Sym) * object_definition(const struct object *object, const char *name);
void *object_function(const struct object *object, const char *name);
/* The version that a symbol defines or needs, or NULL. */
const char *object_symbol_version(const struct object *object, const ElfW(Sym) * symbol);
/* Every import has an index below this. */
size_t object_import_limit(const struct object *object);

#endif
