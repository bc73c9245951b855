#include "loader/entry.h"

#include <string.h>

#include "base/lock.h"
#include "loader/binding.h"
#include "record/trace.h"

_Static_assert(sizeof(struct entry) == ENTRY_BYTES, "stubs.S indexes entries");
_Static_assert(offsetof(struct entry, target) == ENTRY_TARGET, "stubs.S reads it");
_Static_assert(offsetof(struct entry, real) == ENTRY_REAL, "stubs.S reads it");
_Static_assert(offsetof(struct entry, words) == ENTRY_WORDS, "stubs.S reads it");

/* Both are sorted by name. */
static const struct function exports[EXPORT_COUNT] = {
#include "exports.inc"
};
static const struct function procs[] = {
#include "procs.inc"
};
static const char *const versions[] = {LIBRARY_VERSIONS};

const struct function unknown_driver_function = {.name =
                                                     "a driver function that APEX does not know",
                                                 .kind = CLASS_unknown,
                                                 .traits = TRAIT_BEFORE,
                                                 .stream = NO_STREAM};
const struct function unknown_blas_function = {.name = "a cuBLAS function that APEX does not know",
                                               .kind = CLASS_blas_unknown,
                                               .traits = TRAIT_BEFORE | TRAIT_DIRECT,
                                               .library = LIBRARY_DRIVER + 1,
                                               .stream = NO_STREAM};

USED_BY_STUBS struct entry entries[ENTRY_COUNT];
static size_t entry_count = EXPORT_COUNT;
static bool has_filled;
static struct spinlock entries_lock;

static size_t first_named(const struct function *rows, size_t count, const char *name) {
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        if (strcmp(rows[middle].name, name) < 0)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

const struct function *function_named(const char *name) {
    size_t index = first_named(exports, EXPORT_COUNT, name);
    return index < EXPORT_COUNT && strcmp(exports[index].name, name) == 0 ? &exports[index] : NULL;
}

const struct function *function_at(size_t index) { return &exports[index]; }

const char *function_version(const struct function *function) {
    return function->library == LIBRARY_DRIVER ? NULL : versions[function->library];
}

const struct function *function_exported(const char *name, const char *version) {
    const struct function *row = function_named(name);
    for (; row && row < exports + EXPORT_COUNT && strcmp(row->name, name) == 0; row++) {
        const char *own = function_version(row);
        if (own && version ? strcmp(own, version) == 0 : own == version)
            return row;
    }
    return NULL;
}

const struct function *function_requested(const char *name, int version, bool per_thread) {
    const struct function *newest = NULL;
    for (size_t i = first_named(procs, COUNT_OF(procs), name);
         i < COUNT_OF(procs) && strcmp(procs[i].name, name) == 0; i++)
        if (procs[i].since <= version && (per_thread || !procs[i].per_thread))
            newest = &procs[i];
    return newest;
}

/* Needs entries_lock. */
static void fill(struct entry *entry, const struct function *function, void *real, bool per_thread,
                 void *route) {
    if (entry->target)
        return;
    POKE(has_filled, true);
    entry->real = real;
    entry->words = function->words;
    entry->function = function;
    entry->kind = function->kind;
    entry->per_thread = per_thread;
    entry->is_library = function->library != LIBRARY_DRIVER;
    entry->may_start_work = !(function->traits & TRAIT_IDLE);
    entry->handle = handler_for(entry);
    /* A stub that sees the target sees the fields above. */
    __atomic_store_n(&entry->target, route ? route : real, __ATOMIC_RELEASE);
}

static int not_initialised(void) { return CUDA_ERROR_NOT_INITIALIZED; }
static int not_found(void) { return CUDA_ERROR_NOT_FOUND; }

/* The first call through an exported symbol. Returns where to jump. */
USED_BY_STUBS void *entry_resolve(struct entry *entry) {
    size_t index = entry_index(entry);
    struct binding binding = index < EXPORT_COUNT ? binding_for_call(index) : (struct binding){0};
    if (!binding.address)
        return binding_driver() ? (void *)not_found : (void *)not_initialised;
    const struct function *function = &exports[index];
    /* Another interposer comes first. APEX sees the call when that passes it on. */
    void *route = binding.is_genuine ? route_for(function) : NULL;
    spin_lock(&entries_lock);
    fill(entry, function, binding.address, function->per_thread, route);
    spin_unlock(&entries_lock);
    return entry->target;
}

static void *real_of(size_t index) {
    if (entries[index].target)
        return entries[index].real;
    return index < EXPORT_COUNT ? binding_at(index).address : NULL;
}

/* A function has one stub however it was found, so that a patch on the stub sees every call. */
static struct entry *exported_entry(const struct function *function, void *real) {
    for (size_t i = first_named(exports, EXPORT_COUNT, function->name);
         i < EXPORT_COUNT && strncmp(exports[i].name, function->name, strlen(function->name)) == 0;
         i++)
        if (real_of(i) == real && exports[i].kind == function->kind &&
            exports[i].per_thread == function->per_thread)
            return &entries[i];
    return NULL;
}

static struct entry *spare_entry(const struct function *function, void *real, bool per_thread) {
    struct entry *unused = NULL;
    for (struct entry *entry = entries + EXPORT_COUNT; entry < entries + entry_count; entry++) {
        if (!entry->target)
            unused = entry;
        else if (entry->real == real && entry->kind == function->kind &&
                 entry->per_thread == per_thread)
            return entry;
    }
    return unused || entry_count == COUNT_OF(entries) ? unused : &entries[entry_count++];
}

size_t entry_index(const struct entry *entry) { return (size_t)(entry - entries); }

void *entry_stub(const struct function *function, void *real, bool per_thread) {
    void *route = route_for(function);
    if (!route)
        return real;
    spin_lock(&entries_lock);
    struct entry *entry = exported_entry(function, real);
    if (entry) {
        function = &exports[entry - entries];
        per_thread = function->per_thread;
    } else {
        entry = spare_entry(function, real, per_thread);
    }
    if (entry)
        fill(entry, function, real, per_thread, route);
    spin_unlock(&entries_lock);
    if (entry)
        return stubs + entry_index(entry) * STUB_BYTES;
    features_note_bypass(false, "more functions were looked up than APEX has stubs");
    return real;
}

void *entry_real_of(const void *stub) {
    size_t index = ((uintptr_t)stub - (uintptr_t)stubs) / STUB_BYTES;
    if (index >= COUNT_OF(entries))
        return NULL;
    spin_lock(&entries_lock);
    void *real = real_of(index);
    spin_unlock(&entries_lock);
    return real;
}

void entries_forget(struct span unloaded) {
    if (!PEEK(has_filled))
        return;
    spin_lock(&entries_lock);
    for (struct entry *entry = entries; entry < entries + entry_count; entry++)
        if (span_holds(unloaded, entry->real))
            *entry = (struct entry){0};
    spin_unlock(&entries_lock);
}

void entries_after_fork(void) { entries_lock = (struct spinlock){0}; }

#define SIX(a) (a)[0], (a)[1], (a)[2], (a)[3], (a)[4], (a)[5]
#define SIX_WORDS word, word, word, word, word, word

/* Passing more integer arguments than a function takes is harmless on both processors. */
int call_real(const struct entry *entry, const word *args) {
    if (entry->words <= 6)
        return ((int (*)(SIX_WORDS))entry->real)(SIX(args));
    if (entry->words <= 12)
        return ((int (*)(SIX_WORDS, SIX_WORDS))entry->real)(SIX(args), SIX(args + 6));
    return ((int (*)(SIX_WORDS, SIX_WORDS, SIX_WORDS, SIX_WORDS))entry->real)(
        SIX(args), SIX(args + 6), SIX(args + 12), SIX(args + 18));
}

uint32_t entry_subject(struct entry *entry) {
    if (unlikely(!entry->subject))
        POKE(entry->subject, trace_name(entry->function->name));
    return entry->subject;
}
