/* Built three times, for look-ups whose answer depends on who asks. The first one asks from its
 * constructor too, which runs before that of the shim. */
#include <dlfcn.h>

int layer(void) { return LAYER; }
int cuLayer(void) { return LAYER; }

#if LAYER == 1
static void *found_early;

__attribute__((constructor)) static void look_early(void) {
    found_early = dlsym(RTLD_NEXT, "cuLayer");
}

int layer_found_early(void) { return ((int (*)(void))found_early)(); }

int next_layer(const char *name) { return ((int (*)(void))dlsym(RTLD_NEXT, name))(); }
#elif LAYER == 3
int cuPrivate(void) { return LAYER; }

/* Loaded with RTLD_LOCAL, so only a look-up made as this library finds its symbols. */
int finds_own_symbol(const char *name) { return dlsym(RTLD_DEFAULT, name) != 0; }
#endif
