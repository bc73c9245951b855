#include "loader/shadowing.h"

#include <sys/mman.h>
#include <unistd.h>

#include "loader/entry.h"
#include "loader/object.h"

static void *variable_in(const struct object *object, const char *name) {
    const ElfW(Sym) *symbol = object_definition(object, name);
    return symbol && ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT
               ? as_pointer(object->base + symbol->st_value)
               : NULL;
}

static void overwrite(const struct object *object, void **slot, void *value) {
    uintptr_t page_bytes = (uintptr_t)getpagesize(), page = (uintptr_t)slot & ~(page_bytes - 1);
    bool is_protected = false;
    for (size_t i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        uintptr_t start = object->base + segment->p_vaddr;
        is_protected |= segment->p_type == PT_GNU_RELRO && page + page_bytes > start &&
                        page + page_bytes <= start + segment->p_memsz;
    }
    if (mprotect(as_pointer(page), page_bytes, PROT_READ | PROT_WRITE) != 0)
        return;
    *slot = value;
    if (is_protected)
        mprotect(as_pointer(page), page_bytes, PROT_READ);
}

/* Rebinds `user`'s references to the variables that `owner` defines. */
static bool rebind(const struct object *user, void *owner) {
    for (size_t i = 0; i < user->relocation_count; i++) {
        size_t index = ELF64_R_SYM(user->relocations[i].r_info);
        void **slot = as_pointer(user->base + user->relocations[i].r_offset);
        if (!index || ELF64_ST_TYPE(user->symbols[index].st_info) != STT_OBJECT ||
            (uintptr_t)slot % sizeof *slot || !entry_is_stub(*slot))
            continue;
        const char *name = user->strings + user->symbols[index].st_name;
        void *variable = variable_in(user, name);
        if (!variable)
            variable = variable_in(owner, name);
        if (variable)
            overwrite(user, slot, variable);
    }
    return false;
}

static bool repair_for_owner(const struct object *object, void *unused) {
    (void)unused;
    if (variable_in(object, "cuInit"))
        objects_visit(rebind, (void *)object);
    return false;
}

void shadowing_repair(void) {
    static uint64_t objects_repaired;
    uint64_t loaded = objects_loaded();
    if (loaded != PEEK(objects_repaired))
        objects_visit(repair_for_owner, NULL);
    POKE(objects_repaired, loaded);
}
