#include "loader/object.h"

#include <dlfcn.h>
#include <string.h>

enum { VERSION_INDEX_MASK = 0x7fff };

/* glibc relocates some dynamic entries in place, and none in a read-only dynamic section. */
static const void *dynamic_address(const struct object *object, ElfW(Addr) address) {
    return as_pointer(address < object->base ? object->base + address : address);
}

static void read_dynamic(struct object *object, const ElfW(Dyn) * item) {
    size_t soname = 0;
    for (; item->d_tag != DT_NULL; item++) {
        const void *address = dynamic_address(object, item->d_un.d_ptr);
        switch (item->d_tag) {
        case DT_SONAME:
            soname = item->d_un.d_val;
            break;
        case DT_STRTAB:
            object->strings = address;
            break;
        case DT_SYMTAB:
            object->symbols = address;
            break;
        case DT_GNU_HASH:
            object->gnu_hash = address;
            break;
        case DT_HASH:
            object->sysv_hash = address;
            break;
        case DT_VERSYM:
            object->symbol_versions = address;
            break;
        case DT_VERDEF:
            object->version_definitions = address;
            break;
        case DT_VERNEED:
            object->version_needs = address;
            break;
        case DT_RELA:
            object->relocations = address;
            break;
        case DT_RELASZ:
            object->relocation_count = item->d_un.d_val / sizeof(ElfW(Rela));
            break;
        case DT_TEXTREL:
            object->has_text_relocations = true;
            break;
        case DT_JMPREL:
            object->call_relocations = address;
            break;
        case DT_PLTRELSZ:
            object->call_relocation_count = item->d_un.d_val / sizeof(ElfW(Rela));
            break;
        default:
            break;
        }
    }
    if (object->strings)
        object->soname = object->strings + soname;
}

struct visitor {
    bool (*visit)(const struct object *, void *);
    void *data;
};

static int visit_one(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    struct object object = {.path = info->dlpi_name,
                            .soname = "",
                            .base = info->dlpi_addr,
                            .segments = info->dlpi_phdr,
                            .segment_count = info->dlpi_phnum};
    for (size_t i = 0; i < object.segment_count; i++)
        if (object.segments[i].p_type == PT_DYNAMIC)
            read_dynamic(&object, as_pointer(object.base + object.segments[i].p_vaddr));
    const struct visitor *visitor = data;
    return visitor->visit(&object, visitor->data);
}

bool objects_visit(bool (*visit)(const struct object *, void *), void *data) {
    struct visitor visitor = {visit, data};
    return dl_iterate_phdr(visit_one, &visitor);
}

static int read_load_count(struct dl_phdr_info *info, size_t size, void *count) {
    (void)size;
    *(uint64_t *)count = info->dlpi_adds;
    return 1;
}

uint64_t objects_loaded(void) {
    uint64_t count = 0;
    dl_iterate_phdr(read_load_count, &count);
    return count;
}

const ElfW(Phdr) * object_segment_at(const struct object *object, const void *address) {
    for (size_t i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        if (segment->p_type == PT_LOAD &&
            (uintptr_t)address - object->base - segment->p_vaddr < segment->p_memsz)
            return segment;
    }
    return NULL;
}

struct address_search {
    const void *address;
    struct object *found;
};

static bool keep_if_holding(const struct object *object, void *data) {
    struct address_search *search = data;
    if (!object_segment_at(object, search->address))
        return false;
    *search->found = *object;
    return true;
}

bool object_at(const void *address, struct object *found) {
    return objects_visit(keep_if_holding, &(struct address_search){address, found});
}

bool object_is_shim(const struct object *object) {
    return object_segment_at(object, (void *)object_is_shim);
}

bool object_is_driver(const struct object *object) {
    return strcmp(object->soname, "libcuda.so.1") == 0;
}

bool object_is_named(const struct object *object, const char *soname_prefix) {
    return strncmp(object->soname, soname_prefix, strlen(soname_prefix)) == 0;
}

bool object_pin(const struct object *object) {
    return !*object->path || dlopen(object->path, RTLD_NOLOAD | RTLD_LAZY);
}

static bool defines(const struct object *object, size_t index, const char *name) {
    const ElfW(Sym) *symbol = &object->symbols[index];
    return symbol->st_shndx != SHN_UNDEF && strcmp(object->strings + symbol->st_name, name) == 0;
}

static const ElfW(Sym) * find_by_gnu_hash(const struct object *object, const char *name) {
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (unsigned char)*letter;
    uint32_t bucket_count = object->gnu_hash[0], first_hashed = object->gnu_hash[1];
    size_t filter_words = object->gnu_hash[2] * (sizeof(ElfW(Addr)) / sizeof(uint32_t));
    const uint32_t *buckets = object->gnu_hash + 4 + filter_words;
    for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index; index++) {
        uint32_t link = buckets[bucket_count + index - first_hashed];
        if ((link | 1) == (hash | 1) && defines(object, index, name))
            return &object->symbols[index];
        if (link & 1)
            break;
    }
    return NULL;
}

static const ElfW(Sym) * find_by_sysv_hash(const struct object *object, const char *name) {
    uint32_t hash = 0;
    for (const char *letter = name; *letter; letter++) {
        hash = (hash << 4) + (unsigned char)*letter;
        hash = (hash ^ ((hash >> 24) & 0xf0)) & 0x0fffffff;
    }
    uint32_t bucket_count = object->sysv_hash[0];
    const uint32_t *buckets = object->sysv_hash + 2;
    for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index;
         index = buckets[bucket_count + index])
        if (defines(object, index, name))
            return &object->symbols[index];
    return NULL;
}

const ElfW(Sym) * object_definition(const struct object *object, const char *name) {
    if (object->gnu_hash)
        return find_by_gnu_hash(object, name);
    return object->sysv_hash ? find_by_sysv_hash(object, name) : NULL;
}

void *object_function(const struct object *object, const char *name) {
    const ElfW(Sym) *symbol = object_definition(object, name);
    if (!symbol)
        return NULL;
    unsigned type = ELF64_ST_TYPE(symbol->st_info);
    return type == STT_FUNC || type == STT_NOTYPE ? as_pointer(object->base + symbol->st_value)
                                                  : NULL;
}

static const char *defined_version(const struct object *object, unsigned index) {
    for (const char *at = object->version_definitions; at;) {
        const ElfW(Verdef) *definition = (const void *)at;
        if (definition->vd_ndx == index)
            return object->strings + ((const ElfW(Verdaux) *)(at + definition->vd_aux))->vda_name;
        at = definition->vd_next ? at + definition->vd_next : NULL;
    }
    return NULL;
}

static const char *needed_version(const struct object *object, unsigned index) {
    for (const char *at = object->version_needs; at;) {
        const ElfW(Verneed) *need = (const void *)at;
        const char *item_at = at + need->vn_aux;
        for (unsigned i = 0; i < need->vn_cnt; i++) {
            const ElfW(Vernaux) *item = (const void *)item_at;
            if ((item->vna_other & VERSION_INDEX_MASK) == index)
                return object->strings + item->vna_name;
            item_at += item->vna_next;
        }
        at = need->vn_next ? at + need->vn_next : NULL;
    }
    return NULL;
}

const char *object_symbol_version(const struct object *object, const ElfW(Sym) * symbol) {
    if (!object->symbol_versions)
        return NULL;
    unsigned index = object->symbol_versions[symbol - object->symbols] & VERSION_INDEX_MASK;
    if (index <= VER_NDX_GLOBAL)
        return NULL;
    return symbol->st_shndx == SHN_UNDEF ? needed_version(object, index)
                                         : defined_version(object, index);
}

static size_t symbols_used(const ElfW(Rela) * relocations, size_t count) {
    size_t limit = 0;
    for (size_t i = 0; i < count; i++)
        limit = larger(limit, ELF64_R_SYM(relocations[i].r_info) + 1);
    return limit;
}

size_t object_import_limit(const struct object *object) {
    /* Imports come before the hashed symbols, except those whose address a program takes. GNU ld
     * gives no boundary for an object that defines nothing. */
    if (object->gnu_hash && object->gnu_hash[1] > 1 && *object->path)
        return object->gnu_hash[1];
    return larger(symbols_used(object->relocations, object->relocation_count),
                  symbols_used(object->call_relocations, object->call_relocation_count));
}
