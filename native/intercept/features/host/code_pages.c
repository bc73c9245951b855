/* Finds hot code without signals: it unmaps the libraries' clean code pages, which fault back in
 * unchanged, and looks at which ones did.
 *
 * Pages are touched only under the loader's lock, so that their library cannot be closed meanwhile,
 * and then by raw calls, as a hook on one might wait for a thread that needs that lock. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/time.h"
#include "features/host/pages.h"
#include "features/host/patches.h"
#include "loader/object.h"
#include "record/status.h"

enum { WATCH_MICROSECONDS = 150000 };

/* Below this, the start of a library's code stays mapped from its file, because tools such as
 * py-spy find the interpreter by that mapping. */
enum { LARGE_CODE_BYTES = 8 << 20 };

struct candidate {
    struct chunk *chunk;
    unsigned pages_run;
    size_t read_only_bytes;
};

struct survey {
    int map;
    size_t count;
    struct candidate candidates[MAX_CHUNKS];
};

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

static bool list_chunks(const struct object *object, void *data) {
    struct survey *survey = data;
    for (const ElfW(Phdr) *code = object->segments; code < object->segments + object->segment_count;
         code++) {
        if (code->p_type != PT_LOAD || !(code->p_flags & PF_X))
            continue;
        uintptr_t start = object->base + code->p_vaddr, end = start + code->p_filesz;
        for (start -= start % HUGE_PAGE_BYTES; start < end; start += HUGE_PAGE_BYTES) {
            struct chunk *chunk =
                is_code_chunk(object, start) ? chunks_add(as_pointer(start)) : NULL;
            if (chunk)
                survey->candidates[survey->count++].chunk = chunk;
        }
    }
    return false;
}

/* The program may have changed the protection that the file asks for. */
static void count_read_only(const struct mapping *mapping, void *data) {
    struct survey *survey = data;
    if (strncmp(mapping->rest, "r-", 2) != 0 || mapping->rest[3] != 'p' ||
        mapping_is_anonymous(mapping))
        return;
    for (struct candidate *at = survey->candidates; at < survey->candidates + survey->count; at++) {
        uintptr_t start = (uintptr_t)at->chunk->start;
        at->read_only_bytes +=
            excess(smaller(mapping->end, start + HUGE_PAGE_BYTES), larger(mapping->start, start));
    }
}

struct change {
    int map;
    struct chunk *chunk;
    char *copy; /* to take its place; if NULL, its pages are only unmapped */
    bool is_done;
};

/* mremap swaps the copy in at one stroke, so threads may be running the code meanwhile. */
static bool swap_in(int map, const struct chunk *chunk, char *copy) {
    struct residency residency;
    memcpy(copy, chunk->start, HUGE_PAGE_BYTES);
    __builtin___clear_cache(copy, copy + HUGE_PAGE_BYTES);
    const size_t bytes = HUGE_PAGE_BYTES;
    return syscall(SYS_mprotect, copy, bytes, (long)(PROT_READ | PROT_EXEC)) == 0 &&
           is_untouched(map, chunk->start, &residency) && chunk_note_copy(chunk) &&
           syscall(SYS_mremap, copy, bytes, bytes, (long)(MREMAP_MAYMOVE | MREMAP_FIXED),
                   chunk->start) != -1;
}

static void change_if_loaded(void *data) {
    struct change *change = data;
    char *start = change->chunk->start;
    struct object object;
    struct residency residency;
    if (!object_at(start, &object) || !is_code_chunk(&object, (uintptr_t)start) ||
        !chunk_claim(change->chunk))
        return;
    if (change->copy)
        change->is_done = swap_in(change->map, change->chunk, change->copy);
    else
        change->is_done =
            is_untouched(change->map, start, &residency) &&
            syscall(SYS_madvise, start, (size_t)HUGE_PAGE_BYTES, (long)MADV_DONTNEED) == 0;
    chunk_release(change->chunk);
}

static bool change_chunk(int map, struct chunk *chunk, char *copy) {
    struct change change = {map, chunk, copy, false};
    with_loader_lock(change_if_loaded, &change);
    return change.is_done;
}

/* Drops the candidates that have never run, or are not as their file has them. */
static void unmap_code(struct survey *survey) {
    pages_visit_mappings(count_read_only, survey);
    size_t kept = 0;
    for (struct candidate *at = survey->candidates; at < survey->candidates + survey->count; at++) {
        struct residency residency;
        if (at->read_only_bytes == HUGE_PAGE_BYTES &&
            is_untouched(survey->map, at->chunk->start, &residency) && residency.from_file &&
            change_chunk(survey->map, at->chunk, NULL))
            survey->candidates[kept++] = *at;
    }
    survey->count = kept;
}

static int busiest_first(const void *a, const void *b) {
    return (int)((const struct candidate *)b)->pages_run -
           (int)((const struct candidate *)a)->pages_run;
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

static bool promote(int map, struct chunk *chunk) {
    char *copy = map_huge_page();
    if (!copy)
        return false;
    /* One write brings in every small page only if it brought a huge one. */
    struct residency residency = {0};
    *(volatile char *)copy = 1;
    bool is_huge =
        (pages_residency(map, (uintptr_t)copy, &residency) && residency.anonymous == SMALL_PAGES) ||
        pages_collapse(copy);
    if (is_huge && change_chunk(map, chunk, copy))
        return true;
    munmap(copy, HUGE_PAGE_BYTES);
    return false;
}

static uint64_t promote_busiest(struct survey *survey, uint64_t budget) {
    struct candidate *end = survey->candidates + survey->count;
    for (struct candidate *at = survey->candidates; at < end; at++) {
        struct residency residency;
        at->pages_run =
            is_untouched(survey->map, at->chunk->start, &residency) ? residency.from_file : 0;
    }
    qsort(survey->candidates, survey->count, sizeof *survey->candidates, busiest_first);
    uint64_t copied = 0;
    for (const struct candidate *at = survey->candidates; at < end; at++) {
        if (!at->pages_run || copied + HUGE_PAGE_BYTES > budget || has_stepped_aside(APEX_HOST))
            break;
        copied += promote(survey->map, at->chunk) ? HUGE_PAGE_BYTES : 0;
    }
    return copied;
}

uint64_t pages_promote_code(uint64_t budget) {
    struct survey *survey = budget >= HUGE_PAGE_BYTES ? calloc(1, sizeof *survey) : NULL;
    if (!survey)
        return 0;
    uint64_t copied = 0;
    survey->map = pages_open_map();
    objects_visit(list_chunks, survey);
    if (survey->map >= 0 && chunks_watch()) {
        unmap_code(survey);
        sleep_microseconds(WATCH_MICROSECONDS);
        copied = promote_busiest(survey, budget);
    }
    chunks_clear();
    if (survey->map >= 0)
        close(survey->map);
    free(survey);
    return copied;
}
