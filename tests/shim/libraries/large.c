/* Five huge pages of code. Each begins with a function that returns the page's number, which lies
 * 8 bytes in, as data, so that a patch needs no flush of the instruction cache. */
#include <stdio.h>

#if defined(__x86_64__)
#define LOAD_NUMBER "movzbl 1f(%rip), %eax"
#else
#define LOAD_NUMBER "ldr w0, 1f"
#endif

__asm__(".text\n"
        ".globl pages\n"
        ".p2align 21\n"
        "pages:\n"
        ".irp page, 0, 1, 2, 3, 4\n" LOAD_NUMBER "\n"
        "    ret\n"
        "1:  .long \\page\n"
        "    .p2align 21\n"
        ".endr\n");

void (*after_destructor)(void);

__attribute__((constructor)) static void opened(void) { puts("constructor"); }

__attribute__((destructor)) static void closed(void) {
    puts("destructor");
    if (after_destructor)
        after_destructor();
}
