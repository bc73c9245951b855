/* Makes look-ups from inside a library. */
#include <dlfcn.h>

void *find(void *handle, const char *name) { return dlsym(handle, name); }

void *find_by_version(const char *name, const char *version) {
    return dlvsym(RTLD_DEFAULT, name, version);
}
