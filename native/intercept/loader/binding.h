/* What each exported symbol would have resolved to without APEX. */
#pragma once

#include "loader/object.h"
#include "loader/stubs.h"
#include "table.h"

/* The other indices are those of the function table. */
enum { BINDING_TORCH_REPORT = EXPORT_COUNT, BINDING_COUNT };

struct binding {
    void *address;   /* NULL if nothing that is loaded defines it */
    bool is_genuine; /* in NVIDIA's library rather than in another interposer or a stub */
};

/* These take no lock. */

struct binding binding_at(size_t index);
/* The first copy that was loaded, or NULL. */
const struct object *binding_driver(void);
void *binding_driver_symbol(const char *name);

/* For a call that has been made: if there is no binding yet, it looks for new libraries. */
struct binding binding_for_call(size_t index);

/* These need the loader's lock. */

void bindings_offer(const struct object *object);
/* Drops those into an unloaded object, and returns whether there were any. */
bool bindings_forget(struct span unloaded);
