/* cudaGetDevice, which PyTorch calls several times for each kernel. While a context is current the
 * answer is that context's device, so each thread remembers it for the context it last had. */
#include "core/gate.h"
#include "driver/contexts.h"
#include "driver/driver.h"

static __thread struct {
    CUcontext context;
    uint64_t generation;
    int device;
} last __attribute__((tls_model("initial-exec")));

int on_get_device(struct entry *entry, word *args) {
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
