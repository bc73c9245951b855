/* Questions that PyTorch asks several times for each kernel, answered from memory. */
#include "features/blas/blas.h"
#include "record/status.h"
#include "state/contexts.h"
#include "state/driver.h"

static __thread struct {
    CUcontext context;
    uint64_t generation;
    int device;
    bool is_only_device;
} last;

/* While a context is current, cudaGetDevice gives that context's device. */
static bool recall_device(int *device) {
    if (unlikely(!device || last.generation != contexts_generation() ||
                 (!last.is_only_device && last.context != current_context())))
        return false;
    *device = last.device;
    return true;
}

int on_get_device(struct entry *entry, word *args) {
    uint64_t generation = contexts_generation();
    CUcontext context = has_stepped_aside(APEX_BLAS) ? NULL : current_context();
    int error = call_real(entry, args), count = 0;
    if (error == 0 && context && args[0]) {
        last.context = context;
        last.generation = generation;
        last.device = *(int *)as_pointer(args[0]);
        last.is_only_device =
            driver.cuDeviceGetCount && !driver.cuDeviceGetCount(&count) && count == 1;
    }
    return error;
}

/* A primary context stays active, with the same flags, until the generation changes. */
static uint64_t primary_states[APEX_MAX_DEVICES]; /* the generation, above the flags */

static bool recall_primary_state(uint32_t device, unsigned *flags, int *is_active) {
    uint64_t state = device < APEX_MAX_DEVICES ? PEEK(primary_states[device]) : 0;
    if (unlikely(!flags || !is_active || state >> 32 != contexts_generation()))
        return false;
    *flags = (unsigned)state;
    *is_active = 1;
    return true;
}

int on_primary_state(struct entry *entry, word *args) {
    uint32_t device = (uint32_t)args[0];
    const unsigned *flags = as_pointer(args[1]);
    const int *is_active = as_pointer(args[2]);
    uint64_t generation = contexts_generation();
    int result = call_real(entry, args);
    if (result == CUDA_SUCCESS && device < APEX_MAX_DEVICES && flags && is_active &&
        *is_active == 1)
        POKE(primary_states[device], generation << 32 | *flags);
    return result;
}

bool hot_query_recall(const struct entry *entry, word first, word second, word third) {
    return entry->kind == CLASS_get_device
               ? recall_device(as_pointer(first))
               : recall_primary_state((uint32_t)first, as_pointer(second), as_pointer(third));
}
