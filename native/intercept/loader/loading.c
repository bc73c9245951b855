#include "loader/loading.h"

#include <dlfcn.h>
#include <errno.h>

#include "loader/binding.h"
#include "loader/bypass.h"
#include "loader/entry.h"
#include "loader/libc.h"
#include "loader/references.h"

/* More than fit in the kernel's default limit on mappings. */
enum { MAX_OBJECTS = 16384, MAX_KEPT = 16 };

bool loading_has_driver;

/* The loader's list as it last was. Needs the loader's lock, but for the objects from start-up. */
static struct known {
    const struct link_map *map;
    const void *dynamic;
    struct span span;
    bool is_repaired;
} known[MAX_OBJECTS];
static size_t known_count, start_up_count;
static const void *to_keep[MAX_KEPT];

static void remember(const struct link_map *map, const struct object *object) {
    uintptr_t start = UINTPTR_MAX, end = 0;
    for (size_t i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *header = &object->segments[i];
        if (header->p_type == PT_LOAD) {
            start = smaller(start, header->p_vaddr);
            end = larger(end, header->p_vaddr + header->p_memsz);
        }
    }
    if (known_count < MAX_OBJECTS)
        known[known_count++] =
            (struct known){map, map->l_ld, {object->base + start, excess(end, start)}, false};
}

static bool offer(const struct object *object, void *unused) {
    (void)unused;
    bindings_offer(object);
    return false;
}

/* Returns the first new object. Those join the end of the list, and the rest keep their order. */
static const struct link_map *forget_unloaded(void) {
    const struct link_map *map = objects_first();
    size_t count = 0;
    bool has_lost_binding = false;
    for (size_t i = 0; i < known_count; i++) {
        if (map && known[i].map == map && known[i].dynamic == map->l_ld) {
            if (count++ < i)
                known[count - 1] = known[i];
            map = map->l_next;
        } else {
            has_lost_binding |= bindings_forget(known[i].span);
            entries_forget(known[i].span);
        }
    }
    known_count = count;
    if (has_lost_binding)
        objects_visit(offer, NULL);
    return map;
}

static void add_new_objects(void) {
    const struct object *libcuda = binding_driver();
    const struct link_map *first_new = forget_unloaded();
    for (const struct link_map *map = first_new; map; map = map->l_next) {
        struct object object = object_of(map);
        bindings_offer(&object);
        remember(map, &object);
    }
    /* Until there is a driver, nothing can get past APEX to it. */
    if (binding_driver())
        bypass_check(libcuda ? first_new : objects_first());
    POKE(loading_has_driver, binding_driver() != NULL);
}

static void repair_new_objects(void) {
    for (size_t i = 0; i < known_count; i++) {
        if (known[i].is_repaired)
            continue;
        struct object object = object_of(known[i].map);
        references_repair(&object);
        known[i].is_repaired = true;
    }
    if (!PEEK(start_up_count))
        POKE(start_up_count, known_count);
}

static void update(void *are_relocated) {
    static __thread bool is_updating;
    static unsigned updates;
    if (is_updating)
        return;
    int saved_errno = errno;
    is_updating = true;
    /* The loader's lock orders these already, but TSan cannot see it. */
    __atomic_fetch_add(&updates, 1, __ATOMIC_ACQUIRE);
    add_new_objects();
    if (are_relocated)
        repair_new_objects();
    __atomic_fetch_add(&updates, 1, __ATOMIC_RELEASE);
    is_updating = false;
    errno = saved_errno;
}

void loading_update(void) { with_loader_lock(update, NULL); }

static bool is_from_start_up(const void *address) {
    for (size_t i = 0; i < PEEK(start_up_count); i++) {
        if (!span_holds(known[i].span, address))
            continue;
        /* The kernel leaves the gaps between the loader's own segments free for libraries. */
        struct object object = object_of(known[i].map);
        if (object_segment_at(&object, address))
            return true;
    }
    return false;
}

/* stubs.S exports this as __gmon_start__, which each object's _init calls if anything defines it.
 * That is after relocation and before its constructors: the last moment to drain before new code
 * can reach the driver. In dlopen the lock is held. At start-up it is not, and only the first call,
 * made before any constructor can have started a thread, takes it. */
USED_BY_STUBS void loading_announce(void) {
    if (!is_from_start_up(__builtin_return_address(0)))
        with_loader_lock(update, &(bool){true});
}

/* A program built for gprof has a __gmon_start__ of its own. */
__attribute__((constructor)) static void announce_start_up(void) {
    if (libc_is_glibc() && !PEEK(start_up_count))
        loading_announce();
}

void loading_keep(const void *address) {
    for (size_t i = 0; i < MAX_KEPT; i++) {
        const void *before = NULL;
        if (__atomic_compare_exchange_n(&to_keep[i], &before, address, false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED) ||
            before == address)
            return;
    }
}

struct closing {
    void *handle;
    int result;
};

static void close_library(void *data) {
    struct closing *closing = data;
    struct object object;
    for (size_t i = 0; i < MAX_KEPT; i++)
        if (object_at(__atomic_exchange_n(&to_keep[i], NULL, __ATOMIC_RELAXED), &object))
            object_pin(&object);
    closing->result = LIBC(dlclose)(closing->handle);
    update(NULL);
}

/* All under the lock, as the next library may take this one's place in every detail. */
USED_BY_STUBS int loading_dlclose(void *handle) {
    struct closing closing = {handle, 0};
    with_loader_lock(close_library, &closing);
    /* A failure changed nothing, and is repeated for its dlerror. */
    return closing.result ? LIBC(dlclose)(handle) : 0;
}
