/* Runs before a sanitizer is ready: see EARLY_SOURCES in build_native.py. */
#include "loader/object.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/auxv.h>

#include "loader/libc.h"
#include "loader/stubs.h"

enum { VERSION_INDEX_MASK = 0x7fff, MAX_LINK_MAP_WORDS = 128 };

/* A strong reference would make the shim need glibc's loader by name. */
#pragma weak _r_debug

const struct link_map *objects_first(void) { return &_r_debug ? _r_debug.r_map : NULL; }

const struct link_map *object_shim_map(void) {
    const struct link_map *map = objects_first();
    while (map->l_ld != _DYNAMIC)
        map = map->l_next;
    return map;
}

/* Part of glibc's link_map, at an offset that differs between versions. Before 2.36 nothing public
 * but dl_iterate_phdr gives the segments, and the ELF header need not be at the base. */
struct map_segments {
    const ElfW(Phdr) * segments;
    ElfW(Addr) entry;
    ElfW(Half) count;
};

static const struct map_segments *segments_at(const struct link_map *map, size_t words) {
    return (const void *)((const word *)map + words);
}

/* Finds the offset in the program's own map, where the values are known. 0 if it is not found. */
static size_t segments_offset(void) {
    static size_t offset;
    for (size_t words = 1; !PEEK(offset) && words < MAX_LINK_MAP_WORDS; words++) {
        const struct map_segments *at = segments_at(objects_first(), words);
        if ((uintptr_t)at->segments == getauxval(AT_PHDR) && at->count == getauxval(AT_PHNUM))
            POKE(offset, words);
    }
    return PEEK(offset);
}

/* glibc relocates some dynamic entries in place, and none in a read-only dynamic section. */
static const void *dynamic_address(const struct object *object, ElfW(Addr) address) {
    return as_pointer(address < object->base ? object->base + address : address);
}

static void read_dynamic(struct object *object, const ElfW(Dyn) * item) {
    size_t soname = 0, relative_count = 0;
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
        case DT_RELACOUNT:
            relative_count = item->d_un.d_val;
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
    object->relocations += relative_count;
    object->relocation_count -= relative_count;
}

static struct object without_symbols(const struct link_map *map) {
    struct object object = {.path = map->l_name, .soname = "", .base = map->l_addr};
    size_t offset = segments_offset();
    if (offset) {
        object.segments = segments_at(map, offset)->segments;
        object.segment_count = segments_at(map, offset)->count;
    }
    return object;
}

struct object object_of(const struct link_map *map) {
    struct object object = without_symbols(map);
    if (map->l_ld)
        read_dynamic(&object, map->l_ld);
    return object;
}

static __thread struct {
    void (*run)(void *), *data;
    bool is_held;
} locked;

/* stubs.S exports this as the resolver of an indirect function, which dlvsym runs under the lock.
 */
USED_BY_STUBS void *run_locked(void) {
    void (*run)(void *) = locked.run;
    locked.run = NULL;
    locked.is_held = true;
    if (run)
        run(locked.data);
    locked.is_held = false;
    return NULL;
}

void with_loader_lock(void (*run)(void *), void *data) {
    if (locked.is_held) {
        run(data);
        return;
    }
    locked.run = run;
    locked.data = data;
    LIBC(dlvsym)(RTLD_DEFAULT, "apex_run_locked", UNVERSIONED);
    /* Another copy of the shim, or another interposer, answered. */
    if (locked.run)
        run_locked();
}

struct search {
    bool (*visit)(const struct object *, void *);
    void *data;
    const void *address; /* unless NULL, only the object that holds it is visited */
    bool is_over;
};

static void search_objects(void *data) {
    struct search *search = data;
    for (const struct link_map *map = objects_first(); map && !search->is_over; map = map->l_next) {
        struct object object = without_symbols(map);
        if (search->address && !object_segment_at(&object, search->address))
            continue;
        object = object_of(map);
        search->is_over = search->visit(&object, search->data);
    }
}

bool objects_visit(bool (*visit)(const struct object *, void *), void *data) {
    struct search search = {.visit = visit, .data = data};
    with_loader_lock(search_objects, &search);
    return search.is_over;
}

static bool keep(const struct object *object, void *found) {
    *(struct object *)found = *object;
    return true;
}

bool object_at(const void *address, struct object *found) {
    struct search search = {.visit = keep, .data = found, .address = address};
    if (address)
        with_loader_lock(search_objects, &search);
    return search.is_over;
}

const ElfW(Phdr) * object_segment_at(const struct object *object, const void *address) {
    for (size_t i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *header = &object->segments[i];
        if (header->p_type == PT_LOAD &&
            (uintptr_t)address - object->base - header->p_vaddr < header->p_memsz)
            return header;
    }
    return NULL;
}

bool object_is_shim(const struct object *object) {
    return object_segment_at(object, (void *)object_is_shim);
}

bool object_is_driver(const struct object *object) {
    return is_same_name(object->soname, "libcuda.so.1");
}

bool object_is_named(const struct object *object, const char *soname_prefix) {
    return strncmp(object->soname, soname_prefix, strlen(soname_prefix)) == 0;
}

bool object_pin(const struct object *object) {
    return !*object->path || dlopen(object->path, RTLD_NOLOAD | RTLD_LAZY);
}

static bool defines(const struct object *object, size_t index, const char *name) {
    const ElfW(Sym) *symbol = &object->symbols[index];
    bool is_hidden = object->symbol_versions && object->symbol_versions[index] > VERSION_INDEX_MASK;
    return symbol->st_shndx != SHN_UNDEF && !is_hidden &&
           is_same_name(object->strings + symbol->st_name, name);
}

static const ElfW(Sym) *
    find_by_gnu_hash(const struct object *object, const char *name, uint32_t hash) {
    const uint64_t *filter = (const void *)(object->gnu_hash + 4);
    uint64_t bits = filter[hash / 64 & (object->gnu_hash[2] - 1)];
    if (likely(!(bits >> hash % 64 & bits >> (hash >> object->gnu_hash[3]) % 64 & 1)))
        return NULL;
    uint32_t bucket_count = object->gnu_hash[0], first_hashed = object->gnu_hash[1];
    const uint32_t *buckets = (const void *)(filter + object->gnu_hash[2]);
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

const ElfW(Sym) *
    object_definition_hashed(const struct object *object, const char *name, uint32_t gnu_hash) {
    if (object->gnu_hash)
        return find_by_gnu_hash(object, name, gnu_hash);
    return object->sysv_hash ? find_by_sysv_hash(object, name) : NULL;
}

const ElfW(Sym) * object_definition(const struct object *object, const char *name) {
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (unsigned char)*letter;
    return object_definition_hashed(object, name, hash);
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

bool object_defines_version(const struct object *object, const char *version) {
    const char *own;
    for (unsigned index = 1; (own = defined_version(object, index)); index++)
        if (is_same_name(own, version))
            return true;
    return false;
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
