/* A stream of order-sensitive launches, and checks on what the shim did with a call. */
#ifndef GPU_H
#define GPU_H

#include <cuda.h>
#include <stddef.h>

#include "case.h"
#include "layout.h"

enum { HELD_LAUNCHES = 8, BUFFER_WORDS = 64, DEFAULT_SHARED = 49152 };

struct gpu {
    CUcontext context;
    CUmodule module;
    CUfunction step, empty, wait_for;
    CUstream stream;
    uint32_t *word, *flag; /* in mapped host memory */
    CUdeviceptr buffer;
    uint32_t steps, expected;
};

struct step_struct {
    uint32_t *word;
    uint32_t padding[47], value;
};

/* With the device's primary context current, a non-blocking stream, and `step` used once. */
struct gpu open_gpu(int device);
/* The same in the current context. */
struct gpu prepare_gpu(void);
/* Parameters for the next `step`, valid until this thread's next call. Counts it as done. */
void **next_step(struct gpu *gpu);
CUresult step(struct gpu *gpu);
CUresult launch_empty(const struct gpu *gpu);
/* Keeps the stream busy until release(). */
void block_stream(struct gpu *gpu);
void release(struct gpu *gpu);
/* Queues launches, which under lag are still held when it returns. */
void hold_work(struct gpu *gpu);
/* Synchronizes the stream, and checks that every step ran once and in order. */
void verify(struct gpu *gpu);
uint32_t read_word(CUdeviceptr address);
const char *kernels_text(void);

/* How many calls have reached a function of the simulator, or with NULL any. */
uint64_t apexSimulatorCalls(const char *name);

/* NULL in a plain run. */
const struct apex_segment *own_segment(void);
uint64_t read_counter(size_t offset);
enum apex_reason feature_reason(enum apex_feature feature);
#define COUNTER(field) read_counter(offsetof(struct apex_segment, field))

/* Makes a call that must succeed and, under the shim, must add `change` to a counter. */
#define COUNTED(field, change, call)                                                               \
    do {                                                                                           \
        uint64_t before_ = COUNTER(field);                                                         \
        OK(call);                                                                                  \
        if (own_segment())                                                                         \
            check_equal(COUNTER(field) - before_, change, "the change in " #field " at " #call,    \
                        __FILE__, __LINE__);                                                       \
    } while (0)
#define QUEUED(call) COUNTED(operations_queued, 1, call)
#define NOT_QUEUED(call) COUNTED(operations_queued, 0, call)
#define DEFERRED(launch) COUNTED(counters.launches_deferred, 1, launch)
#define INLINE(reason, launch) COUNTED(counters.inline_launches[reason], 1, launch)
#define DRAINED() EQUAL(COUNTER(operations_queued) - COUNTER(operations_submitted), 0)

#endif
