/* Takes the place of ThreadSanitizer's runtime, and counts how often the main thread and the others
 * read and write each word of the shim's static data. Prints the counts at exit. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SHIM_WORDS = 1 << 21 };

static uint32_t counts[SHIM_WORDS][2][2]; /* by word, then thread, then read or write */
static uintptr_t base;
static __thread int thread = -1;

static void count(const volatile void *address, bool writes) {
    if (thread < 0)
        thread = syscall(SYS_gettid) != getpid();
    uintptr_t word = ((uintptr_t)address - base) / 8;
    if (word < SHIM_WORDS)
        counts[word][thread][writes]++;
}

__attribute__((destructor)) static void print_counts(void) {
    for (size_t word = 0; word < SHIM_WORDS; word++) {
        uint32_t *each = &counts[word][0][0];
        if (each[0] || each[1] || each[2] || each[3])
            printf("word %zu %u %u %u %u\n", 8 * word, each[0], each[1], each[2], each[3]);
    }
}

void __tsan_func_entry(void) {
    Dl_info shim;
    /* The shim stands in for dladdr, which therefore comes back here. */
    static bool has_asked;
    if (!__atomic_exchange_n(&has_asked, true, __ATOMIC_RELAXED) &&
        dladdr(__builtin_return_address(0), &shim))
        base = (uintptr_t)shim.dli_fbase;
}

/* The shim was linked against the runtime's, and libc exports none. */
int __cxa_atexit(void (*handler)(void), void *argument, void *library);
int atexit(void (*handler)(void)) { return __cxa_atexit(handler, NULL, NULL); }

void __tsan_init(void) {}
void __tsan_func_exit(void) {}
void __tsan_atomic_thread_fence(void) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
void __tsan_atomic_signal_fence(void) {}

#define PLAIN(suffix)                                                                              \
    void __tsan_read##suffix(void *address) { count(address, false); }                             \
    void __tsan_write##suffix(void *address) { count(address, true); }

#define CHANGE(bits, name, builtin)                                                                \
    uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t *address, uint##bits##_t value) {   \
        count(address, true);                                                                      \
        return builtin(address, value, __ATOMIC_SEQ_CST);                                          \
    }

#define ATOMIC(bits)                                                                               \
    uint##bits##_t __tsan_atomic##bits##_load(uint##bits##_t *address) {                           \
        count(address, false);                                                                     \
        return __atomic_load_n(address, __ATOMIC_SEQ_CST);                                         \
    }                                                                                              \
    bool __tsan_atomic##bits##_compare_exchange_strong(uint##bits##_t *address, void *expected,    \
                                                       uint##bits##_t value) {                     \
        count(address, true);                                                                      \
        return __atomic_compare_exchange_n(address, (uint##bits##_t *)expected, value, false,      \
                                           __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);                    \
    }                                                                                              \
    CHANGE(bits, store, __atomic_exchange_n)                                                       \
    CHANGE(bits, exchange, __atomic_exchange_n)                                                    \
    CHANGE(bits, fetch_add, __atomic_fetch_add)                                                    \
    CHANGE(bits, fetch_sub, __atomic_fetch_sub)                                                    \
    CHANGE(bits, fetch_and, __atomic_fetch_and)                                                    \
    CHANGE(bits, fetch_or, __atomic_fetch_or)

// clang-format off
PLAIN(1) PLAIN(2) PLAIN(4) PLAIN(8) PLAIN(16) PLAIN(_range)
ATOMIC(8) ATOMIC(16) ATOMIC(32) ATOMIC(64)
    // clang-format on
