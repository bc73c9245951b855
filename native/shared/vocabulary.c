#include <stdbool.h>

#include "shared.h"

static const struct {
    const char *name;
    int is_default;
} features[APEX_FEATURE_COUNT] = {
#define FEATURE(number, name, is_default, ...) [number] = {name, is_default},
#include "features.inc"
#undef FEATURE
};

static const struct {
    const char *name, *text;
} reasons[APEX_REASON_COUNT] = {
    [APEX_ACTIVE] = {"active", "active"},
    [APEX_DISABLED] = {"disabled", "not enabled"},
    [APEX_OBSERVING] = {"observing", "APEX was asked only to observe"},
    [APEX_SWITCHED_OFF] = {"switched_off", "switched off with `apex off`"},
    [APEX_LAUNCH_BLOCKING] = {"launch_blocking", "CUDA_LAUNCH_BLOCKING is set"},
    [APEX_PROFILER] = {"profiler", "a profiler is attached"},
    [APEX_DEBUGGER] = {"debugger", "a debugger or tracer is attached"},
    [APEX_LOGGING] = {"logging", "the driver's or cuBLAS's logging is on"},
    [APEX_OLD_DRIVER] = {"old_driver", "the driver is older than CUDA 12.4"},
    [APEX_MISSING_FUNCTION] = {"missing_function", "the driver lacks a function that APEX needs"},
    [APEX_BYPASSED] = {"bypassed", "a library makes calls that APEX cannot see"},
    [APEX_HOST_NODES] = {"host_nodes", "the program's graphs call host functions"},
    [APEX_ONE_CORE] = {"one_core", "fewer than two cores are usable"},
    [APEX_NO_RESOURCES] = {"no_resources", "APEX could not get a thread or memory"},
    [APEX_EXITING] = {"exiting", "the process is exiting"},
    [APEX_FAILED] = {"failed", "a queued operation failed"},
    [APEX_FEW_LAUNCHES] = {"few_launches", "too few launches to pay"},
    [APEX_FREQUENT_WAITS] = {"frequent_waits",
                             "the program waits for the driver too often to gain"},
    [APEX_GPU_BOUND] = {"gpu_bound", "the program is GPU-bound"},
    [APEX_BUSY_CORES] = {"busy_cores", "other work needs the cores"},
    [APEX_CAPTURING] = {"capturing", "a stream was being captured"},
    [APEX_HOST_FUNCTION] = {"host_function", "a host function was unfinished"},
    [APEX_STATE_CHANGING] = {"state_changing", "another thread was changing driver state"},
    [APEX_FIRST_USE] = {"first_use", "first use of a kernel, shape or stream"},
    [APEX_UNUSUAL_CALL] = {"unusual_call", "cooperative, or with options that APEX does not queue"},
    [APEX_PER_THREAD_STREAM] = {"per_thread_stream", "on a per-thread default stream"},
    [APEX_OTHER_STREAM] = {"other_stream", "the queue held another stream's work"},
    [APEX_QUEUE_FULL] = {"queue_full", "the program ran a whole queue ahead of the driver"},
    [APEX_SUBMITTER_STUCK] = {"submitter_stuck", "the driver's own queue was full"},
    [APEX_GRAPH_REFUSED] = {"graph_refused", "the driver refused a graph of these kernels"},
    [APEX_NO_HUGE_PAGES] = {"no_huge_pages", "the kernel gives no transparent huge pages"},
    [APEX_LOW_MEMORY] = {"low_memory", "too little memory is free"},
    [APEX_SHARED_DEVICE] = {"shared_device", "another process is on the GPU"},
    [APEX_SHARED_MEMORY] = {"shared_memory", "contexts can reach each other's memory"},
    [APEX_FATAL_ERROR] = {"fatal_error", "the driver reported an error that ends a context"},
    [APEX_UNSUPPORTED] = {"unsupported", "the GPU or its driver does not support it"},
    [APEX_NO_HOT_BUFFER] = {"no_hot_buffer", "no small buffer is used by most launches"},
    [APEX_NO_GAIN] = {"no_gain", "it measured no faster"},
    [APEX_NO_SCHEDULER] = {"no_scheduler", "it needs `apex run` or `apex serve`"},
    [APEX_ANALYSING] = {"analysing", "the kernels were still being analysed"},
    [APEX_NO_BRANCHES] = {"no_branches", "too few kernels are known to be independent"},
    [APEX_BAD_PLAN] = {"bad_plan", "a plan failed its check, and was not used"},
    [APEX_GRID_ID] = {"grid_id", "its kernels may read %gridid, which a graph would repeat"},
    [APEX_CHECKING] = {"checking", "`graphs` was checking or capturing a call"},
    [APEX_NO_PYTORCH] = {"no_pytorch", "the process does not run PyTorch in Python 3.10 or later"},
    [APEX_NO_AGENT] = {"no_agent", "the shim is not in an installation of APEX"},
    [APEX_NOT_REPLAYED] = {"not_replayed", "no call has been replayed"},
    [APEX_AGENT_STOPPED] = {"agent_stopped", "it left the program to run eagerly"},
    [APEX_MEMORY_RETURNED] = {"memory_returned", "the program needed the memory of its graphs"},
};

const char *apex_feature_name(unsigned feature) {
    return feature < APEX_FEATURE_COUNT ? features[feature].name : NULL;
}

const char *apex_reason_name(unsigned reason) {
    return reason < APEX_REASON_COUNT ? reasons[reason].name : NULL;
}

const char *apex_reason_text(unsigned reason) {
    return reason < APEX_REASON_COUNT ? reasons[reason].text : NULL;
}

unsigned apex_default_features(void) {
    unsigned bits = 0;
    for (unsigned i = 0; i < APEX_FEATURE_COUNT; i++)
        bits |= (unsigned)features[i].is_default << i;
    return bits;
}

const char *const *apex_rank_variables(void) {
    static const char *const names[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID",
                                        NULL};
    return names;
}

const char *const *apex_job_variables(void) {
    static const char *const names[] = {"APEX_JOB",  "SLURM_JOB_ID",        "PBS_JOBID",
                                        "LSB_JOBID", "TORCHELASTIC_RUN_ID", NULL};
    return names;
}
