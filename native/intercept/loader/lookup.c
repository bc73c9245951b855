/* dlsym and cuGetProcAddress: the two ways to ask for a function by name. */
#include <dlfcn.h>
#include <string.h>

#include "core/gate.h"
#include "loader/binding.h"
#include "loader/bypass.h"
#include "loader/entry.h"

static const struct function *row_for(const struct object *owner, const char *name) {
    if (object_is_driver(owner)) {
        if (!binding_adopt_driver(owner)) {
            step_aside(APEX_SUBMIT, APEX_BYPASSED, owner->path);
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

static void *wrapped_dlsym(void *handle, const char *name, const void *return_address) {
    struct object caller, owner;
    bool has_caller = object_at(return_address, &caller);
    bool is_relative = handle == RTLD_DEFAULT || handle == RTLD_NEXT;
    void *found = dlsym_from(has_caller && is_relative ? &caller : NULL, handle, name);
    /* Before glibc 2.36, RTLD_NEXT finds the shim's hidden versions too. */
    if (handle == RTLD_NEXT && entry_is_stub(found))
        found = dlsym_from(NULL, RTLD_NEXT, name);
    if (!found || (has_caller && object_is_driver(&caller)) || !object_at(found, &owner) ||
        object_function(&owner, name) != found || object_is_shim(&owner))
        return found;
    const struct function *row = row_for(&owner, name);
    if (row && (object_is_driver(&owner) || object_pin(&owner)))
        found = entry_stub(row, found, row->per_thread);
    /* The look-up succeeded, so no error may be left from APEX's own. */
    (void)dlerror();
    return found;
}

/* Returns the function that the exported dlsym jumps to. */
USED_BY_STUBS __attribute__((no_sanitize("address", "thread", "undefined"))) void *
dlsym_choose(const char *name) {
    if (PEEK(bypass_is_watching))
        bypass_check_new_objects();
    return name && name[0] == 'c' && name[1] == 'u' ? (void *)wrapped_dlsym : real_dlsym();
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
    if (result != CUDA_SUCCESS || !name || !output || !*output || entry_is_stub(*output))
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
