/* What the shim exports to the agent, which calls it through ctypes with the GIL held. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)

struct apex_graphs_state {
    uint64_t launches;     /* the program's kernels, copies and fills; a queued cuBLAS call is 1 */
    uint64_t waits;        /* its synchronizes, and its copies that are not within device memory */
    uint64_t is_on;        /* 0 once the feature has stepped aside */
    uint64_t wake_at;      /* the agent's: boot.py runs once `launches` has reached this */
    uint64_t memory_bytes; /* what apex_graphs_alloc holds */
    uint64_t memory_limit; /* the agent's: apex_graphs_alloc refuses to hold more */
};

struct apex_graphs_state *apex_graphs_state(void);
/* The agent's line in the report. It replaces the last. */
void apex_graphs_report(const char *text);
void apex_graphs_step_aside(const char *text);

/* A kernel's `what` is hashes of its name and of its grid and block, its shared bytes, and a hash
 * of its attributes. A copy's or fill's is its sizes, pitches and value. OTHER is whatever a graph
 * must neither hold nor drop. */
enum apex_logged_kind {
    APEX_LOGGED_KERNEL = 1,
    APEX_LOGGED_COPY,
    APEX_LOGGED_FILL,
    APEX_LOGGED_OTHER
};

/* Followed by a uint32_t size for each parameter, and then by their bytes. The sizes, and each
 * parameter, are padded with zeros to 8 bytes. */
struct apex_logged {
    uint32_t size, kind;
    uint64_t stream;
    const char *name; /* the kernel's or the driver function's, for the process's life */
    uint64_t what[4]; /* the same on any stream, captured or not */
    uint32_t parameter_count, padding;
};

/* Logs this thread's operations and no other's, or nobody's. Nothing is queued meanwhile. */
void apex_graphs_log(int on);
/* Empties the log, and returns its size. The data lasts until the next operation is logged. */
size_t apex_graphs_take_log(const void **data);
/* Fills the dead stack below the caller, so that unset padding in arguments can be told. */
void apex_graphs_fill_stack(int byte);

/* The agent's own work is not the job's, so it is neither counted nor recorded. It is all that
 * goes to this stream of the current context, and all that a thread does while it says so. */
void *apex_graphs_stream(void);
void apex_graphs_own_work(int on); /* nests */

/* PyTorch's allocator calls these for the graphs' pools. */
void *apex_graphs_alloc(size_t bytes, int device, void *stream);
void apex_graphs_free(void *address, size_t bytes, int device, void *stream);
/* The pools are not taken back between these, which nest. If hold returns 0, it holds nothing. */
int apex_graphs_hold(void);
void apex_graphs_release(int calls_replayed);

#pragma GCC visibility pop
