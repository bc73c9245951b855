/* What every file of the shim uses. */
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "clock.h"
#include "shared.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define COLD __attribute__((cold, noinline))
/* Inlines all that is not COLD, so that a hot path is one short run of code. */
#define FLATTEN __attribute__((flatten))
/* Link-time optimisation cannot see references from stubs.S. */
#define USED_BY_STUBS __attribute__((used))
#define OWN_LINE __attribute__((aligned(128)))
/* For small statics written at every call, or for every queued operation. Apart from each other and
 * from the rest, they never make one core wait for the other's cache. One variable in each
 * section is also OWN_LINE, which aligns the section. */
#define CALLERS_WRITE __attribute__((section("apex_callers")))
#define SUBMITTER_WRITES __attribute__((section("apex_submitter")))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* For values that other threads read without a lock, and that order nothing else. */
#define PEEK(variable) __atomic_load_n(&(variable), __ATOMIC_RELAXED)
#define POKE(variable, value) __atomic_store_n(&(variable), (value), __ATOMIC_RELAXED)
#define ADD(variable, value) __atomic_fetch_add(&(variable), (value), __ATOMIC_RELAXED)

/* An integer or pointer argument. The upper half of a 32-bit one is undefined. */
typedef uint64_t word;

static inline void *as_pointer(word value) { return (void *)(uintptr_t)value; }

static inline uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }
static inline uint64_t excess(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }
static inline size_t round_up(size_t size, size_t unit) { return (size + unit - 1) & ~(unit - 1); }

static inline void cpu_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
}

static inline void prefetch_for_write(const void *address) {
#if defined(__x86_64__)
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}
