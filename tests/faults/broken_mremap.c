/* As UCX's hook before 1.15, it takes no fifth argument, and so passes on a wrong address. */
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

long mremap(void *address, size_t size, size_t new_size, int flags);

long mremap(void *address, size_t size, size_t new_size, int flags) {
    return syscall(SYS_mremap, address, size, new_size, (long)flags, 1L);
}
