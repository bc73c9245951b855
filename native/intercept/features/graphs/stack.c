#include <alloca.h>
#include <pthread.h>
#include <string.h>

#include "features/graphs/agent.h"
#include "loader/libc.h"
#include "loader/object.h"

/* A signal handler may need what is spared. */
enum { FILLED_BYTES = 64 << 10, SPARED_BYTES = 16 << 10 };

static struct span find_stack(void) {
    pthread_attr_t attributes;
    void *start = NULL;
    size_t bytes = 0;
    if (LIBC(pthread_getattr_np)(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &start, &bytes);
        pthread_attr_destroy(&attributes);
    }
    return (struct span){(uintptr_t)start, bytes};
}

void apex_graphs_fill_stack(int byte) {
    static __thread struct span stack;
    if (!stack.bytes)
        stack = find_stack();
    /* A coroutine may have a stack of its own, of unknown size. */
    const char *here = __builtin_frame_address(0);
    size_t room = span_holds(stack, here) ? (uintptr_t)here - stack.start : 0;
    size_t bytes = smaller(excess(room, SPARED_BYTES), FILLED_BYTES);
    if (!bytes)
        return;
    void *dead = memset(alloca(bytes), byte, bytes);
    __asm__ volatile("" : : "r"(dead) : "memory");
}
