/* A PTX interpreter. It knows nothing of streams or contexts. */
#ifndef SIM_PTX_H
#define SIM_PTX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PTX_MESSAGE_BYTES = 256 };

enum ptx_status {
    PTX_DONE,
    PTX_RUNNING,
    PTX_POLLING, /* unfinished, and only waiting for memory or the clock to change */
    PTX_ILLEGAL_ADDRESS,
    PTX_MISALIGNED,
    PTX_TRAPPED,
};

struct ptx_parameter {
    uint32_t offset, size;
};

struct ptx_kernel {
    struct ptx_program *program;
    char *name;
    struct ptx_parameter *parameters;
    size_t parameter_count;
    struct instruction *code;
    size_t code_size;
    uint32_t parameter_bytes, shared_bytes, local_bytes;
    uint32_t register_count;
    uint32_t max_threads;       /* 0: any */
    uint32_t required_block[3]; /* 0: any */
    bool is_empty;
};

struct ptx_launch {
    const struct ptx_kernel *kernel;
    uint64_t id; /* a graph's node has the same at every launch */
    uint32_t grid[3], block[3];
    uint32_t dynamic_shared;
    bool cooperative;
};

struct ptx_range {
    uint64_t base, size;
};

/* Gives the allocation around an address. The answer must hold until the slice ends. */
typedef struct ptx_range (*ptx_range_finder)(uint64_t address);

static inline bool ptx_range_holds(struct ptx_range range, uint64_t address, uint64_t bytes) {
    return address - range.base < range.size && bytes <= range.size - (address - range.base);
}

static inline uint64_t ptx_volume(const uint32_t size[3]) {
    return (uint64_t)size[0] * size[1] * size[2];
}

/* Returns a program with one reference, or NULL and a message. */
struct ptx_program *ptx_parse(const char *text, char message[PTX_MESSAGE_BYTES]);
void ptx_retain(struct ptx_program *program);
void ptx_release(struct ptx_program *program);
const struct ptx_kernel *ptx_find_kernel(const struct ptx_program *program, const char *name);

/* The launch and its parameters must outlive the run. */
struct ptx_run *ptx_run_start(const struct ptx_launch *launch, void *parameters,
                              ptx_range_finder find_range);
/* Runs a few thousand instructions. */
enum ptx_status ptx_run_slice(struct ptx_run *run);
void ptx_run_free(struct ptx_run *run);

#endif
