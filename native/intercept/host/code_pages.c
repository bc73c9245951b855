/* Finds hot code without signals: it unmaps the libraries' clean code pages, which fault back in
 * unchanged, and looks at which ones did. */
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/gate.h"
#include "core/lock.h"
#include "core/time.h"
#include "host/pages.h"
#include "loader/object.h"

enum { MAX_CHUNKS = 4096, WATCH_MICROSECONDS = 150000 };

/* Below this, the start of a library's code stays mapped from its file, because tools such as
 * py-spy find the interpreter by that mapping. */
enum { LARGE_CODE_BYTES = 8 << 20 };

struct survey {
    int map;
    size_t count;
    struct chunk {
        char *start;
        uintptr_t object_base;
        unsigned pages_run;
        size_t read_only_bytes;
    } chunks[MAX_CHUNKS];
};

/* A child forked during a visit would find the loader's list locked for ever. */
static struct spinlock visiting;
static void hold_visits(void) { spin_lock(&visiting); }
static void allow_visits(void) { spin_unlock(&visiting); }

static bool visit_between_forks(bool (*visit)(const struct object *, void *), void *data) {
    static bool is_registered;
    if (!is_registered)
        is_registered = pthread_atfork(hold_visits, allow_visits, allow_visits) == 0;
    if (!is_registered)
        return false;
    hold_visits();
    bool was_found = objects_visit(visit, data);
    allow_visits();
    return was_found;
}

/* A page that is not the file's own holds a patch or a breakpoint, or is already a copy. */
static bool is_untouched(int map, const char *start, struct residency *residency) {
    return pages_residency(map, (uintptr_t)start, residency) && !residency->anonymous;
}

/* The ends of the code hold the PLT and other hot parts, so a chunk may run over into the
 * read-only data beside it. */
static bool is_code_chunk(const struct object *object, uintptr_t start) {
    const ElfW(Phdr) *first = object_segment_at(object, as_pointer(start));
    const ElfW(Phdr) *last = object_segment_at(object, as_pointer(start + HUGE_PAGE_BYTES - 1));
    if (!first || !last || last - first > 1 || object->has_text_relocations ||
        (first->p_flags | last->p_flags) != (PF_R | PF_X) || start == object->base + first->p_vaddr)
        return false;
    return first == last ||
           (round_up(first->p_vaddr + first->p_filesz, SMALL_PAGE_BYTES) + SMALL_PAGE_BYTES >
                last->p_vaddr &&
            (first->p_flags & PF_X || last->p_filesz >= LARGE_CODE_BYTES));
}

static bool unmap_code(const struct object *object, void *data) {
    struct survey *survey = data;
    for (const ElfW(Phdr) *code = object->segments; code < object->segments + object->segment_count;
         code++) {
        if (code->p_type != PT_LOAD || !(code->p_flags & PF_X))
            continue;
        uintptr_t start = object->base + code->p_vaddr, end = start + code->p_filesz;
        for (start -= start % HUGE_PAGE_BYTES; start < end && survey->count < MAX_CHUNKS;
             start += HUGE_PAGE_BYTES) {
            struct residency residency;
            if (is_code_chunk(object, start) &&
                is_untouched(survey->map, as_pointer(start), &residency) && residency.from_file &&
                madvise(as_pointer(start), HUGE_PAGE_BYTES, MADV_DONTNEED) == 0)
                survey->chunks[survey->count++] =
                    (struct chunk){.start = as_pointer(start), .object_base = object->base};
        }
    }
    return false;
}

/* The program may have changed the protection that the file asks for. */
static void count_read_only(const struct mapping *mapping, void *data) {
    struct survey *survey = data;
    if (strncmp(mapping->rest, "r-", 2) != 0 || mapping->rest[3] != 'p')
        return;
    for (struct chunk *chunk = survey->chunks; chunk < survey->chunks + survey->count; chunk++) {
        uintptr_t start = (uintptr_t)chunk->start;
        chunk->read_only_bytes +=
            excess(smaller(mapping->end, start + HUGE_PAGE_BYTES), larger(mapping->start, start));
    }
}

static int busiest_first(const void *a, const void *b) {
    return (int)((const struct chunk *)b)->pages_run - (int)((const struct chunk *)a)->pages_run;
}

static char *map_huge_page(void) {
    char *mapped = mmap(NULL, (size_t)2 * HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    size_t before = round_up((uintptr_t)mapped, HUGE_PAGE_BYTES) - (uintptr_t)mapped;
    if (before)
        munmap(mapped, before);
    munmap(mapped + before + HUGE_PAGE_BYTES, HUGE_PAGE_BYTES - before);
    madvise(mapped + before, HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    return mapped + before;
}

/* mremap swaps the copy in at one stroke, so threads may be running the code meanwhile. */
static bool promote(int map, char *start) {
    char *copy = map_huge_page();
    if (!copy)
        return false;
    /* One write brings in every small page only if it brought a huge one. */
    struct residency residency = {0};
    *(volatile char *)copy = 1;
    bool is_huge =
        (pages_residency(map, (uintptr_t)copy, &residency) && residency.anonymous == SMALL_PAGES) ||
        pages_collapse(copy);
    if (is_huge) {
        memcpy(copy, start, HUGE_PAGE_BYTES);
        __builtin___clear_cache(copy, copy + HUGE_PAGE_BYTES);
        if (mprotect(copy, HUGE_PAGE_BYTES, PROT_READ | PROT_EXEC) == 0 &&
            is_untouched(map, start, &residency) &&
            mremap(copy, HUGE_PAGE_BYTES, HUGE_PAGE_BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, start) !=
                MAP_FAILED)
            return true;
    }
    munmap(copy, HUGE_PAGE_BYTES);
    return false;
}

struct pinning {
    const struct chunk *chunk;
    char path[PATH_MAX];
};

static bool copy_path_of_holder(const struct object *object, void *data) {
    struct pinning *pinning = data;
    if (object->base != pinning->chunk->object_base ||
        !is_code_chunk(object, (uintptr_t)pinning->chunk->start))
        return false;
    return snprintf(pinning->path, sizeof pinning->path, "%s", object->path) < PATH_MAX;
}

/* The library may be closed at any moment until it is pinned, so it is looked for again after. */
static bool pin_library_of(const struct chunk *chunk) {
    struct pinning before = {.chunk = chunk}, after = {.chunk = chunk};
    return visit_between_forks(copy_path_of_holder, &before) &&
           object_pin(&(struct object){.path = before.path}) &&
           visit_between_forks(copy_path_of_holder, &after) && strcmp(before.path, after.path) == 0;
}

static uint64_t promote_busiest(struct survey *survey, uint64_t budget) {
    for (struct chunk *chunk = survey->chunks; chunk < survey->chunks + survey->count; chunk++) {
        struct residency residency;
        chunk->pages_run =
            is_untouched(survey->map, chunk->start, &residency) ? residency.from_file : 0;
    }
    qsort(survey->chunks, survey->count, sizeof *survey->chunks, busiest_first);
    pages_visit_mappings(count_read_only, survey);
    uint64_t copied = 0;
    for (const struct chunk *chunk = survey->chunks; chunk < survey->chunks + survey->count;
         chunk++) {
        if (!chunk->pages_run || copied + HUGE_PAGE_BYTES > budget || has_stepped_aside(APEX_HOST))
            break;
        if (chunk->read_only_bytes == HUGE_PAGE_BYTES && pin_library_of(chunk) &&
            promote(survey->map, chunk->start))
            copied += HUGE_PAGE_BYTES;
    }
    return copied;
}

uint64_t pages_promote_code(uint64_t budget) {
    struct survey *survey = budget >= HUGE_PAGE_BYTES ? calloc(1, sizeof *survey) : NULL;
    if (!survey)
        return 0;
    uint64_t copied = 0;
    survey->map = pages_open_map();
    if (survey->map >= 0) {
        visit_between_forks(unmap_code, survey);
        sleep_microseconds(WATCH_MICROSECONDS);
        copied = promote_busiest(survey, budget);
        close(survey->map);
    }
    free(survey);
    return copied;
}
