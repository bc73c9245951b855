#ifndef APEX_X86_64_ABI_H
#define APEX_X86_64_ABI_H

/* The symbol versions of dlsym and pthread_cond_wait. */
#define GLIBC_BASE_VERSION "GLIBC_2.2.5"
#define GLIBC_CONDITION_VERSION "GLIBC_2.3.2"

#ifndef __ASSEMBLER__
#include <string.h>

/* An instruction that call_from() can return through, or NULL. */
static inline const void *find_way_back(const void *code, size_t bytes) {
    enum { RET = 0xc3 };
    return memchr(code, RET, bytes);
}
#endif

#endif
