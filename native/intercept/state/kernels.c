#include "state/kernels.h"

#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "base/map.h"
#include "record/trace.h"
#include "state/contexts.h"
#include "state/driver.h"
#include "state/log.h"

enum { MAX_REMEMBERED = 1 << 19 };

static struct map kernels, families, remembered;
static uint64_t version = 1, states_made;
static unsigned changes_under_way;
static bool changes_overlapped;

struct kernel *kernel_find(const void *handle) { return map_object(&kernels, handle); }

word kernels_recall(word key) { return map_get(&remembered, key); }

void kernels_remember(word key, word value) {
    if (remembered.count == MAX_REMEMBERED)
        map_clear(&remembered);
    map_put(&remembered, key, value);
}

uint64_t kernels_version(void) { return changes_under_way ? 0 : version; }
void kernels_begin_change(void) { changes_overlapped = changes_under_way++ > 0; }
void kernels_note_queued_change(void) { version++; }

bool kernels_end_change(void) {
    version++;
    changes_under_way--;
    return !changes_overlapped;
}

void family_forget_values(struct family *family) {
    family->state = hash_add(0, ++states_made);
    family->known_values = 0;
}

void kernels_forget_attributes(void) {
    for (size_t i = 0; families.slots && i <= families.mask; i++)
        if (families.slots[i].key)
            family_forget_values(as_pointer(families.slots[i].value));
}

static bool free_kernel(word value, void *unused) {
    (void)unused;
    struct kernel *kernel = as_pointer(value);
    free(kernel->parameters);
    free(kernel);
    return true;
}

void kernels_forget(bool has_queued_work) {
    map_remove_if(&kernels, free_kernel, NULL);
    /* They say what may still be queued for their kernels. */
    if (has_queued_work)
        kernels_forget_attributes();
    else
        map_free_objects(&families);
    map_clear(&remembered);
    version++;
}

/* A launch takes either kind of handle, and only the driver can tell which it is. */
const char *kernel_name(void *handle, bool *is_function) {
    const char *name = NULL;
    if (!driver.cuFuncGetName || !driver.cuKernelGetName || !logs_can_be_muted())
        return NULL;
    logs_mute();
    *is_function = driver.cuFuncGetName(&name, handle) == CUDA_SUCCESS;
    bool is_named = *is_function || driver.cuKernelGetName(&name, handle) == CUDA_SUCCESS;
    logs_unmute();
    return is_named ? name : NULL;
}

static struct family *family_named(const char *name) {
    word key = hash_bytes(0, name, strlen(name));
    struct family *family = as_pointer(map_get(&families, key));
    if (family)
        return family;
    family = map_create_object(&families, key, sizeof *family);
    if (family)
        family_forget_values(family);
    return family;
}

COLD void kernel_learn_name(void *handle) {
    lock();
    bool is_wanted = handle && !is_capturing() && !kernel_find(handle);
    unlock();
    bool is_function;
    const char *name = is_wanted ? kernel_name(handle, &is_function) : NULL;
    if (!name)
        return;
    lock();
    struct family *family = kernel_find(handle) ? NULL : family_named(name);
    struct kernel *kernel =
        family ? map_create_object(&kernels, (word)handle, sizeof *kernel) : NULL;
    if (kernel)
        *kernel = (struct kernel){.family = family, .subject = trace_name(name)};
    unlock();
}

/* The list ends at the first index that the driver calls invalid. Returns -1 on any other error. */
static int read_places(void *handle, bool is_function, struct parameter_place *places) {
    for (int i = 0; i < MAX_PARAMETERS; i++) {
        size_t offset = 0, size = 0;
        CUresult result = is_function
                              ? driver.cuFuncGetParamInfo(handle, (size_t)i, &offset, &size)
                              : driver.cuKernelGetParamInfo(handle, (size_t)i, &offset, &size);
        if (result != CUDA_SUCCESS)
            return result == CUDA_ERROR_INVALID_VALUE ? i : -1;
        places[i] = (struct parameter_place){(uint32_t)offset, (uint32_t)size};
    }
    return -1;
}

static bool may_have_cluster_size(void *handle, bool is_function) {
    const CUfunction_attribute attribute = CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH;
    int width = 0;
    CUdevice device = 0;
    if (is_function)
        return driver.cuFuncGetAttribute(&width, attribute, handle) || width;
    return driver.cuCtxGetDevice(&device) ||
           driver.cuKernelGetAttribute(&width, attribute, handle, device) || width;
}

int kernel_places(void *handle, struct parameter_place places[MAX_PARAMETERS], bool *is_function) {
    if (!kernel_name(handle, is_function))
        return -1;
    logs_mute();
    int count = read_places(handle, *is_function, places);
    logs_unmute();
    return count;
}

COLD void kernel_learn_parameters(void *handle) {
    struct parameter_place places[MAX_PARAMETERS];
    bool is_function = false;
    int count = kernel_places(handle, places, &is_function);
    struct parameters *parameters =
        count < 0 ? NULL : malloc(sizeof *parameters + (size_t)count * sizeof *parameters->sizes);
    if (!parameters)
        return;
    *parameters = (struct parameters){(uint32_t)count, 0, is_function,
                                      may_have_cluster_size(handle, is_function)};
    for (int i = 0; i < count; i++) {
        parameters->sizes[i] = places[i].size;
        parameters->stored_bytes +=
            (uint32_t)(sizeof(void *) + round_up(places[i].size, sizeof(word)));
    }
    lock();
    struct kernel *kernel = kernel_find(handle);
    if (kernel && !kernel->parameters) {
        kernel->parameters = parameters;
        parameters = NULL;
    }
    unlock();
    free(parameters);
}
