/* The C library's functions that APEX stands in for, which libc.txt lists. */
#pragma once

#include "base/base.h"
#include "table.h"

enum libc_function {
#define LIBC_INDEX(name) LIBC_##name,
    EACH_LIBC_FUNCTION(LIBC_INDEX)
#undef LIBC_INDEX
        LIBC_COUNT
};

/* What a call of `name` would reach without APEX. A plain call reaches APEX, even from APEX.
 * Takes no lock and leaves errno and dlerror alone, so signal handlers may use it. */
#define LIBC(name) ((__typeof__(name) *)libc_next(LIBC_##name))
void *libc_next(enum libc_function function);

/* These return LIBC_COUNT for anything else. */
enum libc_function libc_function_named(const char *name);
enum libc_function libc_function_at(const void *stub);
void *libc_stub(enum libc_function function);

/* Under any other, nothing binds to the shim's exports, and its constructors must do nothing. */
bool libc_is_glibc(void);
