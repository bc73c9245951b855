/* The function table, and the entries that tie its rows to real functions. */
#pragma once

#include "base/hooks.h"
#include "loader/object.h"
#include "loader/stubs.h"

/* Of a class. functions.txt explains them. */
enum trait {
    TRAIT_DIRECT = 1,
    TRAIT_READ = 2,
    TRAIT_BEFORE = 4,
    TRAIT_QUERY = 8,
    TRAIT_IDLE = 16,
    TRAIT_UNRECORDED = 32,
    TRAIT_REPEATABLE = 64,
};

enum function_class {
#define CLASS_NAME(name, handler) CLASS_##name,
    EACH_CLASS(CLASS_NAME)
#undef CLASS_NAME
        CLASS_COUNT
};

enum { LIBRARY_DRIVER = 0, NO_STREAM = -1, ENTRY_COUNT = EXPORT_COUNT + SPARE_ENTRIES };

/* A row of functions.txt. Holds no pointers, so that loading the shim relocates nothing. */
struct function {
    char name[60];
    char signature[MAX_WORDS + 2];
    uint16_t since;
    uint8_t kind;    /* enum function_class */
    uint8_t traits;  /* bits of enum trait */
    uint8_t library; /* index into LIBRARY_VERSIONS */
    uint8_t arity;
    uint8_t words;
    int16_t stream; /* position of the stream argument */
    bool per_thread;
    char addresses[8]; /* a letter an argument; see generate_entries.py */
};

struct entry {
    void *target; /* where the stub jumps; NULL until resolved */
    void *real;
    uint32_t words;
    uint32_t subject; /* its name in the segment; 0 until first needed */
    handler *handle;
    const struct function *function;
    uint8_t kind;
    bool per_thread;
    bool is_library;
    bool may_start_work;
} __attribute__((aligned(ENTRY_BYTES)));

/* The loader asks these two of calls/handlers.c. */

/* Where the function's stub is to jump, or NULL if APEX need not see its calls. */
void *route_for(const struct function *function);
handler *handler_for(const struct entry *entry);

const struct function *function_at(size_t index);
/* The symbol version that it is exported under. The driver's is NULL. */
const char *function_version(const struct function *function);
/* The row that APEX exports as `name@version`, or NULL. */
const struct function *function_exported(const char *name, const char *version);
/* Any row of that name, or NULL. */
const struct function *function_named(const char *name);
/* The ABI that cuGetProcAddress returns for this request, or NULL. */
const struct function *function_requested(const char *name, int version, bool per_thread);
extern const struct function unknown_driver_function, unknown_blas_function;

/* A stub that stands for `real`, or `real` itself when it needs none. */
void *entry_stub(const struct function *function, void *real, bool per_thread);
size_t entry_index(const struct entry *entry);
/* Its name in the segment. Needs the lock. */
uint32_t entry_subject(struct entry *entry);
/* The function that a stub stands for, or NULL. */
void *entry_real_of(const void *stub);
void entries_forget(struct span unloaded);
void entries_after_fork(void);

int call_real(const struct entry *entry, const word *args);
