/* The function table, and the entries that tie its rows to real functions. */
#ifndef APEX_ENTRY_H
#define APEX_ENTRY_H

#include "base.h"
#include "loader/object.h"
#include "loader/stubs.h"

enum route {
    ROUTE_DIRECT, /* jumps to the real function */
    ROUTE_READ,   /* the same, until a queued operation fails */
    ROUTE_BEFORE, /* the handler sees the register arguments, then the stub jumps on */
    ROUTE_AROUND, /* the handler sees every argument and makes the call, if any */
};

enum function_class {
#define CLASS_NAME(name, route) CLASS_##name,
    EACH_CLASS(CLASS_NAME)
#undef CLASS_NAME
};

enum { LIBRARY_DRIVER = 0, NO_STREAM = -1 };

/* A row of functions.txt. Holds no pointers, so that loading the shim relocates nothing. */
struct function {
    char name[60];
    char signature[MAX_WORDS + 2];
    uint16_t since;
    uint8_t kind;    /* enum function_class */
    uint8_t library; /* index into LIBRARY_VERSIONS */
    uint8_t arity;
    uint8_t words;
    int16_t stream; /* position of the stream argument */
    bool per_thread;
    char addresses[8]; /* a letter an argument; see generate_entries.py */
};

struct entry;
typedef int handler(struct entry *entry, word *args);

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
    bool is_screened; /* the pool or `l2` looks at its arguments first */
} __attribute__((aligned(ENTRY_BYTES)));

#define CLASS_HANDLER(name, route) handler on_##name;
EACH_CLASS(CLASS_HANDLER)
#undef CLASS_HANDLER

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
/* For APEX's own calls of a stub: past the part that another library may have patched. */
void *entry_address(const struct entry *entry);
/* The function that a stub stands for, or NULL. */
void *entry_real_of(const void *stub);
void entries_forget(struct span unloaded);
void entries_after_fork(void);

/* For a hook that stands in front of a class's handler. */
handler handle_by_class;
int call_real(const struct entry *entry, const word *args);

#endif
