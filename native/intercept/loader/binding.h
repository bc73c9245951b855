/* Finds what a symbol would have resolved to without APEX. */
#ifndef APEX_BINDING_H
#define APEX_BINDING_H

#include "loader/object.h"

struct binding {
    void *address;
    bool is_genuine; /* in NVIDIA's library rather than in another interposer or a stub */
};

/* `version` is NULL for the driver. The object found stays loaded. */
struct binding binding_find(const char *name, const char *version);
void *binding_driver_symbol(const char *name);
/* Makes `object` the process's driver if there is none yet. False for a second copy. */
bool binding_adopt_driver(const struct object *object);

void *real_dlsym(void);
/* What the real dlsym returns to a caller inside `object`. */
void *dlsym_from(const struct object *object, void *handle, const char *name);

#endif
