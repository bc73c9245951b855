/* What every driver function does on the way in and out. One lock guards all of the driver's
 * state; a call gives it up whenever it waits. */
#ifndef SIM_CALL_H
#define SIM_CALL_H

/* cuda.h then declares every ABI under its exported name, and so checks our signatures. */
#define __CUDA_API_VERSION_INTERNAL
#define __CUDA_API_PUSH_VISIBILITY_DEFAULT
#include <cuda.h>
#include <pthread.h>

#include "heap.h"
#include "settings.h"

struct entry {
    const char *symbol;
    void *address;
    int since; /* the CUDA version that introduced this ABI */
    bool needs_init;
    uint64_t calls;
};

struct call {
    CUresult refusal;
    uint64_t start;
};

/* log.c. Returns the error. */
CUresult log_error(CUresult error);
/* Inline, so that the static analyser sees that an error stays one. */
static inline CUresult logged(CUresult error) {
    log_error(error);
    return error;
}

#define TRY(expression)                                                                            \
    do {                                                                                           \
        CUresult error_ = (expression);                                                            \
        if (error_ != CUDA_SUCCESS)                                                                \
            return error_;                                                                         \
    } while (0)
#define REQUIRE(condition, error) TRY((condition) ? CUDA_SUCCESS : logged(error))
#define REQUIRE_VALUE(condition) REQUIRE(condition, CUDA_ERROR_INVALID_VALUE)
#define REQUIRE_HANDLE(condition) REQUIRE(condition, CUDA_ERROR_INVALID_HANDLE)

/* Lists the function for cuGetProcAddress, and holds the lock until it returns. */
#define ENTER_IF(name, since, needs_init)                                                          \
    static struct entry entry_ = {#name, (void *)(name), since, needs_init, 0};                    \
    static struct entry *listed_ __attribute__((section("sim_entries"), used)) = &entry_;          \
    __attribute__((cleanup(call_leave))) struct call call_ = call_enter(&entry_);                  \
    TRY(call_.refusal)
#define ENTER(name, since) ENTER_IF(name, since, true)
#define ENTER_ANY_TIME(name, since) ENTER_IF(name, since, false)

/* Defines a function whose whole body is one expression. */
#define API(name, since, parameters, result)                                                       \
    CUresult name parameters {                                                                     \
        ENTER(name, since);                                                                        \
        return result;                                                                             \
    }

/* Defines a function and its per-thread twin. In `result`, STREAM(handle) spells out stream 0. */
#define STREAM_API(name, suffix, since, parameters, result)                                        \
    STREAM_VARIANT(name, since, CU_STREAM_LEGACY, parameters, result)                              \
    STREAM_VARIANT(name##suffix, (since) > 7000 ? (since) : 7000, CU_STREAM_PER_THREAD,            \
                   parameters, result)
#define STREAM_VARIANT(name, since, default_stream, parameters, result)                            \
    CUresult name parameters {                                                                     \
        ENTER(name, since);                                                                        \
        CUstream default_stream_ = default_stream;                                                 \
        return result;                                                                             \
    }
#define STREAM(handle) ((handle) ? (handle) : default_stream_)

enum driver_phase { DRIVER_FRESH, DRIVER_RUNNING, DRIVER_FORKED, DRIVER_EXITED };

/* What a call costs its thread, in nanoseconds. */
enum {
    LAUNCH_COST = 3200,
    SYNC_COST = 860,
    ALLOC_COST = 34000,
    FREE_COST = 32000,
    SMALL_BLOCK_COST = 2000,
    ASYNC_ALLOC_COST = 370,
    INSTANTIATE_NODE_COST = 6000,
};

extern enum driver_phase driver_phase;
extern _Thread_local bool in_host_function;
extern _Thread_local const char *current_function;

struct call call_enter(struct entry *entry);
void call_leave(const struct call *call);
/* Makes the current call last at least this long. */
void call_costs(uint64_t nanoseconds);
void driver_lock(void);
void driver_unlock(void);
/* Gives up the lock until a signal or the deadline, which may be NEVER. */
void driver_wait(pthread_cond_t *condition, uint64_t deadline);
#define NEVER UINT64_MAX

#endif
