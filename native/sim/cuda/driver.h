/* The driver's objects, and what each file offers the others. Everything here needs the lock. */
#ifndef SIM_DRIVER_H
#define SIM_DRIVER_H

#include "board.h"
#include "call.h"
#include "pool.h"
#include "ptx/ptx.h"

enum {
    MULTIPROCESSORS = 132,
    THREADS_PER_MULTIPROCESSOR = 2048,
    BLOCKS_PER_MULTIPROCESSOR = 32,
    MAX_BLOCK_THREADS = 1024,
    MAX_BLOCK_Z = 64,
    MAX_GRID_YZ = 65535,
    DEFAULT_SHARED_BYTES = 49152,
    OPT_IN_SHARED_BYTES = 232448,
    GREATEST_PRIORITY = -5,
};

struct CUctx_st {
    uint64_t id;
    CUdevice device;
    unsigned flags;
    bool active;    /* a primary context keeps its handle while it is not */
    CUresult error; /* sticky */
    CUstream legacy_stream;
    struct pages *open_page; /* for small blocks */
    size_t graph_nodes, graph_bytes;
    size_t limits[CU_LIMIT_PERSISTING_L2_CACHE_SIZE + 1];
};

/* A point in a stream's work or, between processes, in a shared counter. */
struct mark {
    CUstream stream;
    uint64_t *counter;
    uint64_t serial;
};

struct node_set {
    CUgraphNode *nodes;
    size_t count;
};

enum operation_kind {
    OPERATION_NOTHING,
    OPERATION_KERNEL,
    OPERATION_COPY,
    OPERATION_FILL,
    OPERATION_HOST,
    OPERATION_RECORD,
    OPERATION_WAIT,
    OPERATION_FREE,
};

struct operation {
    enum operation_kind kind;
    void *payload; /* a kernel's parameters, or a copy's staged source */
    size_t payload_size;
    CUfunction function; /* a kernel's */
    union {
        struct ptx_launch launch;
        struct {
            CUdeviceptr target, source;
            size_t bytes;
            bool pageable_target, pageable_source;
            uint32_t pattern, pattern_size;
        } memory;
        struct {
            CUhostFn function;
            CUstreamCallback callback;
            CUstream handle;
            void *data;
        } host;
        struct {
            CUevent event;
            struct mark mark;
            uint64_t id;
        } sync;
    };
    /* The engine's own. */
    struct operation *next;
    struct ptx_run *run;
    uint64_t serial, not_before, last_ran;
    bool with_host_thread;
};

struct CUstream_st {
    CUcontext context;
    uint64_t id;
    uint64_t owner; /* the thread whose default stream this is, or 0 */
    unsigned flags;
    int priority;
    bool destroyed; /* the slot is kept until the work is done */
    struct operation *head, *tail;
    size_t depth;
    struct capture *capture;
    struct node_set frontier; /* what the next captured node depends on */
};

struct CUevent_st {
    CUcontext context;
    unsigned flags;
    struct mark mark;
    uint64_t context_serial; /* set if the latest record was of the whole context */
    uint64_t record_id;      /* of the latest record, or 0 */
    uint64_t time;
    struct shared_event *shared;
    int shared_file;
    uint64_t capture_id; /* set if the latest record was captured */
    struct node_set frontier;
};

struct CUgraphNode_st {
    CUgraph graph;
    size_t index;
    struct operation operation;
    struct node_set dependencies;
    void **parameters; /* once they have been asked for */
};

struct CUgraph_st {
    struct node_set nodes;
};

/* device.c */
extern struct board *board;
extern struct board_process *this_process;
CUresult device_check(CUdevice device);
/* A device's place on the board, which CUDA_VISIBLE_DEVICES can change. */
int device_card(CUdevice device);
uint64_t next_id(void);

/* context.c */
extern struct pool contexts;
CUresult context_current(CUcontext *context);

/* stream.c */
extern struct pool streams;
CUresult stream_create(CUcontext context, unsigned flags, CUstream *stream);
CUresult stream_find(CUstream handle, CUstream *stream);
/* Captures the operation, or queues a copy of it once the stream has room. */
CUresult stream_submit(CUstream stream, const struct operation *operation);
CUresult stream_order_with_legacy(CUstream stream);
CUresult stream_finish(CUstream stream);
void streams_destroy(CUcontext context);

/* engine.c */
void engine_start(void);
void engine_stop(void);
void engine_push(CUstream stream, const struct operation *operation);
struct mark engine_tail(CUstream stream);
bool mark_reached(struct mark mark);
/* These wait, and return the context's sticky error if it has one by then. */
CUresult engine_wait(CUcontext context, struct mark mark);
CUresult engine_wait_for_room(CUstream stream);
CUresult engine_finish(CUcontext context);
/* Waits until nothing that is running can still hold an address it looked up earlier. */
void engine_quiesce(void);
uint64_t engine_random(void);

/* operation.c */
struct operation operation_copy(const struct operation *operation);
void operation_clear(struct operation *operation);
/* Runs a kernel, copy or fill for a while. Called without the lock. */
enum ptx_status operation_advance(struct operation *operation);

/* event.c */
void event_complete(const struct operation *record);
void events_destroy(CUcontext context);

/* memory.c */
enum memory_kind { MEMORY_DEVICE, MEMORY_MANAGED, MEMORY_PINNED, MEMORY_REGISTERED };

struct allocation {
    CUdeviceptr base;
    size_t size;
    void *storage; /* unless it is in `pages` */
    struct pages *pages;
    CUcontext context; /* NULL for stream-ordered memory, which outlives contexts */
    CUdevice device;
    enum memory_kind kind;
    unsigned flags;
    uint64_t id;
    bool is_mapping; /* made by cuMemMap */
    bool freed;      /* by the program, though queued work may still use it */
};

enum { PAGE_BYTES = 2 << 20, BLOCK_ALIGNMENT = 512 };

/* pages.c. The first fills in the block's address. */
CUresult pages_take(struct allocation *block);
void pages_give_back(const struct allocation *block);

static inline void *host_pointer(CUdeviceptr address) { return (void *)(uintptr_t)address; }

/* The result is valid until the lock is next given up. */
struct allocation *memory_find(CUdeviceptr address);
/* What running work may touch around an address. Takes the lock itself. */
struct ptx_range memory_range(uint64_t address);
/* Takes device memory for cuMemCreate, or with a negative size gives it back. */
CUresult memory_charge(CUdevice device, int64_t size);
void memory_map(CUdeviceptr base, size_t size, CUdevice device);
void memory_release(CUdeviceptr base);
void memory_destroy(CUcontext context);

/* module.c */
struct launchable {
    const struct ptx_kernel *code;
    int max_threads;
    int max_dynamic_shared;
    CUfunction function;
};

CUresult function_resolve(CUfunction handle, CUcontext context, struct launchable *launchable);
void modules_destroy(CUcontext context);

/* launch.c. The caller frees the operation's payload. */
CUresult launch_prepare(CUcontext context, const CUlaunchConfig *config, CUfunction function,
                        void **parameters, void **extra, struct operation *operation);

/* graph.c */
extern struct pool graphs, nodes;
void node_set_add(struct node_set *set, CUgraphNode node);
void node_set_merge(struct node_set *set, const struct node_set *other);
void node_set_clear(struct node_set *set);
CUresult graph_create(CUgraph *graph);
void graph_destroy(CUgraph graph);
CUresult graph_add(CUgraph graph, const CUgraphNode *dependencies, size_t count,
                   const struct operation *operation, CUgraphNode *node);

/* capture.c */
CUresult capture_add(CUstream stream, const struct operation *operation);
CUresult capture_record(CUstream stream, CUevent event);
CUresult capture_wait(CUstream stream, CUevent event);
/* Each of these fails, and spoils the capture, if a capture forbids the call. */
CUresult capture_forbid_stream(CUstream stream);
CUresult capture_forbid_legacy(CUcontext context);
CUresult capture_forbid_context(CUcontext context);
CUresult capture_forbid_unsafe_call(void);
void capture_abandon(CUstream stream);

#endif
