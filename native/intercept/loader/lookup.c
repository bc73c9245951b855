#include "loader/lookup.h"

#include <dlfcn.h>

#include "loader/binding.h"
#include "loader/entry.h"
#include "loader/libc.h"

static const struct function *row_for(const struct object *owner, const char *name) {
    if (object_is_driver(owner)) {
        if (!binding_driver() || binding_driver()->base != owner->base) {
            features_note_bypass(false, owner->path);
            return NULL;
        }
        const struct function *row = function_exported(name, NULL);
        return row ? row : &unknown_driver_function;
    }
    const struct function *row = function_named(name);
    if (row && row->kind == CLASS_profiler)
        return row;
    const char *version = object_symbol_version(owner, object_definition(owner, name));
    row = version ? function_exported(name, version) : NULL;
    if (!row && object_is_named(owner, "libcublas"))
        return &unknown_blas_function;
    return row;
}

void *lookup_stand_in(const char *name, void *found) {
    struct object owner;
    if (!object_at(found, &owner) || object_function(&owner, name) != found)
        return found;
    const struct function *row = row_for(&owner, name);
    return row ? entry_stub(row, found, row->per_thread) : found;
}

/* Programs find a library's path from the address of one of its functions. */
USED_BY_STUBS int lookup_dladdr1(const void *address, Dl_info *info, void **extra, int flags) {
    enum libc_function function = libc_function_at(address);
    const void *real = function != LIBC_COUNT ? libc_next(function) : entry_real_of(address);
    int is_found = LIBC(dladdr1)(real ? real : address, info, extra, flags);
    if (is_found && real && info->dli_saddr == real)
        info->dli_saddr = (void *)address;
    return is_found;
}

USED_BY_STUBS int lookup_dladdr(const void *address, Dl_info *info) {
    return is_any_stub(address) ? lookup_dladdr1(address, info, NULL, 0)
                                : LIBC(dladdr)(address, info);
}

enum { PROC_NAME, PROC_OUTPUT, PROC_VERSION, PROC_FLAGS };

/* A program built with a newer header may be given an ABI that APEX's header does not describe. */
static bool is_known_abi(const struct entry *entry, const word *args, const void *found) {
    if ((int)args[PROC_VERSION] <= CUDA_VERSION)
        return true;
    void *known = NULL;
    word again[REGISTER_WORDS] = {args[PROC_NAME], (word)&known, CUDA_VERSION, args[PROC_FLAGS]};
    return call_real(entry, again) == CUDA_SUCCESS && known == found;
}

int on_proc_address(struct entry *entry, word *args) {
    int result = call_real(entry, args);
    const char *name = as_pointer(args[PROC_NAME]);
    void **output = as_pointer(args[PROC_OUTPUT]);
    if (result != CUDA_SUCCESS || !name || !output || !*output || is_any_stub(*output))
        return result;
    bool per_thread = args[PROC_FLAGS] & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    const struct function *row = function_requested(name, (int)args[PROC_VERSION], per_thread);
    if (!row) {
        /* A full symbol name, such as cuMemAlloc_v2. */
        row = binding_driver_symbol(name) == *output ? function_exported(name, NULL) : NULL;
        per_thread = row && row->per_thread;
    } else if (row->kind != CLASS_proc_address && !is_known_abi(entry, args, *output)) {
        row = NULL;
    }
    *output = entry_stub(row ? row : &unknown_driver_function, *output, per_thread);
    return result;
}
