/* One unit of stream work: what it owns, and what it does to memory. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

struct operation operation_copy(const struct operation *operation) {
    struct operation copy = *operation;
    copy.payload = duplicate(operation->payload, operation->payload_size);
    if (copy.kind == OPERATION_KERNEL)
        ptx_retain(copy.launch.kernel->program);
    return copy;
}

void operation_clear(struct operation *operation) {
    free(operation->payload);
    ptx_run_free(operation->run);
    if (operation->kind == OPERATION_KERNEL)
        ptx_release(operation->launch.kernel->program);
}

/* Checked again as it runs: a graph can outlive the memory that it names. */
static bool is_mapped(CUdeviceptr address, size_t bytes) {
    return ptx_range_holds(memory_range(address), address, bytes);
}

static enum ptx_status run_transfer(const struct operation *operation) {
    __auto_type memory = &operation->memory;
    char *target = host_pointer(memory->target);
    if (!memory->pageable_target && !is_mapped(memory->target, memory->bytes))
        return PTX_ILLEGAL_ADDRESS;
    if (operation->kind == OPERATION_FILL) {
        if (memory->pattern == 0 || memory->pattern_size == 1)
            memset(target, (int)memory->pattern, memory->bytes);
        else
            for (size_t offset = 0; offset < memory->bytes; offset += memory->pattern_size)
                memcpy(target + offset, &memory->pattern, memory->pattern_size);
        return PTX_DONE;
    }
    if (!memory->pageable_source && !is_mapped(memory->source, memory->bytes))
        return PTX_ILLEGAL_ADDRESS;
    memmove(target, operation->payload ? operation->payload : host_pointer(memory->source),
            memory->bytes);
    return PTX_DONE;
}

enum ptx_status operation_advance(struct operation *operation) {
    if (operation->kind != OPERATION_KERNEL)
        return run_transfer(operation);
    if (!operation->run)
        operation->run = ptx_run_start(&operation->launch, operation->payload, memory_range);
    return ptx_run_slice(operation->run);
}
