#include "loader/references.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "loader/dlsym.h"
#include "loader/stubs.h"

static void overwrite(const struct object *object, void **slot, void *value) {
    uintptr_t page_bytes = (uintptr_t)getpagesize(), page = (uintptr_t)slot & ~(page_bytes - 1);
    bool is_protected = false;
    for (size_t i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *header = &object->segments[i];
        uintptr_t start = object->base + header->p_vaddr;
        is_protected |= header->p_type == PT_GNU_RELRO && page + page_bytes > start &&
                        page + page_bytes <= start + header->p_memsz;
    }
    if (mprotect(as_pointer(page), page_bytes, PROT_READ | PROT_WRITE) != 0)
        return;
    *slot = value;
    if (is_protected)
        mprotect(as_pointer(page), page_bytes, PROT_READ);
}

void references_repair(const struct object *object) {
    for (size_t i = 0; i < object->relocation_count; i++) {
        size_t index = ELF64_R_SYM(object->relocations[i].r_info);
        void **slot = as_pointer(object->base + object->relocations[i].r_offset);
        if (!index || (uintptr_t)slot % sizeof *slot || !is_any_stub(*slot))
            continue;
        const ElfW(Sym) *symbol = &object->symbols[index];
        bool is_variable = ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT;
        if (!is_variable && ELF64_ST_BIND(symbol->st_info) != STB_WEAK)
            continue;
        void *found = dlsym_as(object, RTLD_DEFAULT, object->strings + symbol->st_name, NULL);
        (void)dlerror();
        if (is_variable || !found)
            overwrite(object, slot, found);
    }
}
