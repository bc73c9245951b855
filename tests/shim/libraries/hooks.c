/* Another interposer of dlsym, which gets the real one in both of the usual ways. */
#include "case.h"

void *dlsym(void *handle, const char *name) {
    __typeof__(dlsym) *next = dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
    if (!next || next != dlvsym(RTLD_DEFAULT, "dlsym", OLDEST_GLIBC))
        abort();
    return strcmp(name, "hooked") == 0 ? (void *)1 : next(handle, name);
}
