#include "loader/binding.h"

#include <dlfcn.h>
#include <string.h>

#include "loader/dlsym.h"
#include "loader/entry.h"
#include "loader/loading.h"

/* Apart from the names, so that ruling an object out touches little memory. */
static const uint32_t hashes[EXPORT_COUNT] = {
#include "hashes.inc"
};

/* An address and this flag share a word, so that they change together. */
static const word GENUINE = UINT64_C(1) << 63;
static word bindings[BINDING_COUNT];
static struct object driver;
static bool has_driver;

struct binding binding_at(size_t index) {
    word binding = PEEK(bindings[index]);
    return (struct binding){as_pointer(binding & ~GENUINE), binding & GENUINE};
}

struct binding binding_for_call(size_t index) {
    if (unlikely(!PEEK(bindings[index])))
        loading_update();
    return binding_at(index);
}

const struct object *binding_driver(void) {
    /* Acquire and release publish the copy's contents. */
    return __atomic_load_n(&has_driver, __ATOMIC_ACQUIRE) ? &driver : NULL;
}

void *binding_driver_symbol(const char *name) {
    return binding_driver() ? object_function(&driver, name) : NULL;
}

/* The loader would have taken the next definition in the global scope. */
static bool is_better(struct binding offered, struct binding present, const char *name) {
    if (!present.address || present.address == offered.address)
        return true;
    void *global = dlsym_as(NULL, RTLD_NEXT, name, NULL);
    (void)dlerror();
    return global == offered.address ||
           (global != present.address && offered.is_genuine && !present.is_genuine);
}

static COLD void offer(const struct object *object, size_t index, const char *name,
                       const char *version) {
    void *address = object_function(object, name);
    if (!address)
        return;
    const char *own = object_symbol_version(object, object_definition(object, name));
    if (version && own && strcmp(own, version) != 0)
        return;
    bool is_genuine = version ? own != NULL : has_driver && object->base == driver.base;
    if (is_better((struct binding){address, is_genuine}, binding_at(index), name))
        POKE(bindings[index], (word)address | (is_genuine ? GENUINE : 0));
}

FLATTEN void bindings_offer(const struct object *object) {
    if (object_is_shim(object))
        return;
    if (!has_driver && object_is_driver(object)) {
        driver = *object;
        __atomic_store_n(&has_driver, true, __ATOMIC_RELEASE);
    }
    for (size_t i = 0; i < EXPORT_COUNT; i++)
        if (object_definition_hashed(object, function_at(i)->name, hashes[i]))
            offer(object, i, function_at(i)->name, function_version(function_at(i)));
    offer(object, BINDING_TORCH_REPORT, TORCH_MEMORY_REPORT, NULL);
}

bool bindings_forget(struct span unloaded) {
    bool has_lost = false;
    if (has_driver && span_holds(unloaded, driver.symbols))
        POKE(has_driver, false);
    for (size_t i = 0; i < BINDING_COUNT; i++) {
        if (span_holds(unloaded, binding_at(i).address)) {
            POKE(bindings[i], 0);
            has_lost = true;
        }
    }
    return has_lost;
}
