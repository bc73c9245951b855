/* One process's shared-memory segment. The shim writes it and any number of readers map it.
 * cffi parses this file too, so it holds plain declarations only. */
#ifndef APEX_LAYOUT_H
#define APEX_LAYOUT_H

#include <stdint.h>

#include "pool_plan.h"

#define APEX_MAGIC 0x58455041
#define APEX_LAYOUT_VERSION 4
#define APEX_RING_RECORDS 32768
#define APEX_MAX_NAMES 8192
#define APEX_NAME_BYTES 1048576
#define APEX_KERNELS_IN_PART 512
#define APEX_MAX_THREADS 128
#define APEX_MAX_DEVICES 16
#define APEX_COST_BUCKETS 256
/* The first record after a pause this long touches the file, so readers can sleep until then. */
#define APEX_PAUSE_MILLISECONDS 500
/* A whole word rather than a flag, so that stray bytes do not switch a job off. */
#define APEX_SWITCH_OFF 0x46464f21

enum apex_feature {
#define FEATURE(number, ...) number,
#include "features.inc"
#undef FEATURE
    APEX_FEATURE_COUNT
};

/* Why a launch ran inline, or why a feature is not acting. vocabulary.c has the wording. */
enum apex_reason {
    APEX_ACTIVE,
    APEX_DISABLED,
    APEX_OBSERVING,
    APEX_SWITCHED_OFF,
    APEX_LAUNCH_BLOCKING,
    APEX_PROFILER,
    APEX_DEBUGGER,
    APEX_LOGGING,
    APEX_OLD_DRIVER,
    APEX_MISSING_FUNCTION,
    APEX_BYPASSED,
    APEX_HOST_NODES,
    APEX_ONE_CORE,
    APEX_NO_RESOURCES,
    APEX_EXITING,
    APEX_FAILED,
    APEX_FEW_LAUNCHES,
    APEX_FREQUENT_WAITS,
    APEX_GPU_BOUND,
    APEX_BUSY_CORES,
    APEX_CAPTURING,
    APEX_HOST_FUNCTION,
    APEX_STATE_CHANGING,
    APEX_FIRST_USE,
    APEX_UNUSUAL_CALL,
    APEX_PER_THREAD_STREAM,
    APEX_OTHER_STREAM,
    APEX_QUEUE_FULL,
    APEX_SUBMITTER_STUCK,
    APEX_GRAPH_REFUSED,
    APEX_NO_HUGE_PAGES,
    APEX_LOW_MEMORY,
    APEX_SHARED_DEVICE,
    APEX_SHARED_MEMORY,
    APEX_FATAL_ERROR,
    APEX_UNSUPPORTED,
    APEX_NO_HOT_BUFFER,
    APEX_NO_GAIN,
    APEX_NO_SCHEDULER,
    APEX_ANALYSING,
    APEX_NO_BRANCHES,
    APEX_BAD_PLAN,
    APEX_GRID_ID,
    APEX_CHECKING,
    APEX_NO_PYTORCH,
    APEX_NO_AGENT,
    APEX_NOT_REPLAYED,
    APEX_AGENT_STOPPED,
    APEX_MEMORY_RETURNED,
    APEX_REASON_COUNT
};

/* `subject` indexes `names`: the kernel for a launch or a GPU time, else the driver function. */
enum apex_record_kind {
    APEX_RECORD_LAUNCH = 1, /* object: stream; amount: blocks in the grid */
    APEX_RECORD_GRAPH,      /* object: the executable graph */
    APEX_RECORD_COPY,       /* amount: bytes, or 0 for 2D, 3D and batched copies */
    APEX_RECORD_MEMSET,     /* amount: bytes, or 0 for 2D */
    APEX_RECORD_SYNC,
    APEX_RECORD_ALLOC,    /* object: address or handle; amount: bytes */
    APEX_RECORD_FREE,     /* object: address or handle; amount: bytes, where known */
    APEX_RECORD_GPU_TIME, /* one sampled launch; object: stream; amount: nanoseconds on the GPU */
    /* Part of one of the agent's graphs. Its subject is a name of the form "replay 7 8 7", which
     * lists its kernels' names. object: the part's number, from 0; amount: how many kernels */
    APEX_RECORD_REPLAY
};

/* A pooled allocation or free is one event of the pool's history, in the same order. */
enum apex_record_flag { APEX_FLAG_DEFERRED = 1, APEX_FLAG_FAILED = 2, APEX_FLAG_POOLED = 4 };

/* Times are in ticks: see apex_ticks() and `ticks_per_second`. */
struct apex_record {
    uint64_t time;     /* when the program made the call */
    uint64_t duration; /* how long the call held its thread; 0 where it was not timed */
    uint64_t object;
    uint64_t amount;
    uint32_t subject;
    uint16_t thread; /* index into `threads` */
    uint8_t kind;
    uint8_t flags;
};

/* Name 0 is empty and stands for every name that did not fit or could not be read. */
struct apex_name {
    uint32_t offset; /* into `name_bytes` */
    uint32_t length;
    uint64_t launches;
};

struct apex_thread {
    uint64_t since;
    uint32_t call; /* name of the driver call the thread is in, or 0 */
    uint32_t tid;  /* 0: a free slot */
    uint8_t padding[48];
};

/* Written once, before the file gets its name. Text is NUL-padded and may fill its field. */
struct apex_identity {
    uint32_t magic;
    uint32_t version;
    uint64_t id; /* random: pids repeat across time and namespaces */
    uint64_t pid_namespace;
    uint64_t start_ticks;
    uint64_t start_unix_ns;
    uint64_t ticks_per_second;
    int32_t pid;
    int32_t rank; /* -1 without a launcher */
    int32_t world_size;
    int32_t driver_version;
    uint32_t simulated;
    uint32_t device_count;
    uint8_t device_uuids[APEX_MAX_DEVICES][16];
    char program[64];
    char host[64];
    char job[64];
};

/* Exact, whatever the ring loses. */
struct apex_counters {
    uint64_t launches;
    uint64_t launches_deferred;
    uint64_t graph_launches; /* of the program's own graphs */
    uint64_t
        launches_replayed; /* by `graphs`; part of `launches`, and neither deferred nor inline */
    uint64_t calls_replayed;
    uint64_t blas_calls;
    uint64_t blas_deferred;
    uint64_t allocations;
    uint64_t allocated_bytes;
    uint64_t frees;
    uint64_t allocation_ticks; /* frees included */
    uint64_t live_bytes;       /* what the program has allocated and not freed */
    uint64_t peak_live_bytes;
    uint64_t pool_hits;
    uint64_t pool_misses;
    uint64_t pool_held_bytes;
    uint64_t pool_peak_held_bytes;
    uint64_t copies;
    uint64_t copy_ticks;
    uint64_t syncs;
    uint64_t sync_ticks;
    uint64_t drains;
    uint64_t drain_ticks;
    uint64_t huge_code_bytes;
    uint64_t huge_heap_bytes;
    uint64_t devices_used;    /* bit i: device_uuids[i] ran a kernel */
    uint64_t last_call_ticks; /* lags by up to a pause: the newest record has the exact time */
    uint64_t device_bytes;    /* the memory of the device last allocated on */
    uint64_t pool_devices;    /* bit i: device_uuids[i] has a pool */
    uint64_t pool_ahead;
    uint64_t pool_ahead_hits;
    uint64_t tensor_bytes; /* PyTorch's own figures, summed over devices */
    uint64_t peak_tensor_bytes;
    uint64_t tensor_reserved_bytes;
    uint64_t compressible_bytes; /* these two are part of live_bytes */
    uint64_t spilled_bytes;
    uint64_t peak_compressible_bytes;
    uint64_t peak_spilled_bytes;
    uint64_t l2_window_bytes;
    uint64_t oom_count; /* out-of-memory errors that the program saw; the rest are of the last */
    uint64_t oom_ticks;
    uint64_t oom_requested_bytes; /* 0 for a call that names no size */
    uint64_t oom_live_bytes;
    uint64_t oom_free_bytes;
    uint64_t oom_tensor_bytes;
    uint64_t launches_batched;  /* the submit thread writes from here, away from `launches` */
    uint64_t launches_examined; /* by `reorder`, in batches and in the program's graphs */
    uint64_t launches_resolved; /* those of them that were not barriers */
    uint64_t launches_reordered;
    uint64_t plans_refused;
    uint64_t inline_launches[APEX_REASON_COUNT];
    /* Histograms of sampled launch calls; apex_bucket_ticks() gives each bucket's middle. */
    uint64_t deferred_cost[APEX_COST_BUCKETS];
    uint64_t inline_cost[APEX_COST_BUCKETS];
};

struct apex_feature_state {
    uint32_t reason;  /* APEX_ACTIVE while the feature acts */
    char detail[380]; /* for example the library that caused it */
};

struct apex_segment {
    struct apex_identity identity;
    struct apex_feature_state features[APEX_FEATURE_COUNT];
    uint64_t switch_off; /* readers write this and `plan` */
    struct apex_counters counters;
    uint64_t operations_queued;
    uint64_t records_written; /* record n is in ring[n % APEX_RING_RECORDS] until overwritten */
    uint64_t name_count;
    uint8_t submitter_padding[128];
    uint64_t operations_submitted;
    uint64_t oldest_queued_ticks; /* when the operation being submitted was queued */
    uint8_t thread_padding[128];
    struct apex_thread threads[APEX_MAX_THREADS];
    struct apex_name names[APEX_MAX_NAMES];
    struct apex_record ring[APEX_RING_RECORDS];
    char name_bytes[APEX_NAME_BYTES];
    struct apex_pool_plan plan;   /* written by the oracle */
    uint64_t messages_sent;       /* see messages.h */
    uint64_t scheduler_heartbeat; /* ticks; the scheduler writes these two */
    uint64_t answers_written;
};

#endif
