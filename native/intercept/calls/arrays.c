/* Destroying an array waits for the work of the context that made it, and for no other's. */
#include "base/lock.h"
#include "base/map.h"
#include "calls/call.h"
#include "calls/handlers.h"
#include "state/driver.h"

static struct map owners;

int on_array_create(struct entry *entry, word *args) {
    int result = on_unordered(entry, args);
    CUcontext context = current_context();
    lock();
    if (result == CUDA_SUCCESS)
        map_put(&owners, *(word *)as_pointer(args[0]), (word)context);
    unlock();
    return result;
}

int on_array_destroy(struct entry *entry, word *args) {
    lock();
    CUcontext owner = as_pointer(map_remove(&owners, args[0]));
    unlock();
    return call_barrier(entry, args, owner ? ORDER(AFTER_CONTEXT, owner) : ORDER(AFTER_EVERYTHING));
}
