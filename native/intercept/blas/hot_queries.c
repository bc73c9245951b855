/* Questions that PyTorch asks several times for each kernel, answered from memory. */
#include "core/gate.h"
#include "driver/contexts.h"
#include "driver/driver.h"

static __thread struct {
    CUcontext context;
    uint64_t generation;
    int device;
} last __attribute__((tls_model("initial-exec")));

/* While a context is current, cudaGetDevice gives that context's device. */
FLATTEN int on_get_device(struct entry *entry, word *args) {
    int *device = as_pointer(args[0]);
    if (unlikely(has_stepped_aside(APEX_BLAS) || !device))
        return call_real(entry, args);
    uint64_t generation = contexts_generation();
    CUcontext context = current_context();
    if (likely(context == last.context && generation == last.generation)) {
        *device = last.device;
        return 0;
    }
    int error = call_real(entry, args);
    if (error == 0 && context) {
        last.context = context;
        last.generation = generation;
        last.device = *device;
    }
    return error;
}

/* A primary context stays active, with the same flags, until the generation changes. */
int on_primary_state(struct entry *entry, word *args) {
    static uint64_t answers[APEX_MAX_DEVICES]; /* the generation, above the flags */
    uint32_t device = (uint32_t)args[0];
    unsigned *flags = as_pointer(args[1]);
    int *is_active = as_pointer(args[2]);
    if (unlikely(has_stepped_aside(APEX_BLAS) || device >= APEX_MAX_DEVICES || !flags ||
                 !is_active))
        return call_real(entry, args);
    uint64_t generation = contexts_generation(), answer = PEEK(answers[device]);
    if (likely(answer >> 32 == generation)) {
        *flags = (unsigned)answer;
        *is_active = 1;
        return CUDA_SUCCESS;
    }
    int result = call_real(entry, args);
    if (result == CUDA_SUCCESS && *is_active == 1)
        POKE(answers[device], generation << 32 | *flags);
    return result;
}
