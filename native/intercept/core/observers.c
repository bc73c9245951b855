#include "core/observers.h"

#include <stdlib.h>
#include <string.h>

#include "core/gate.h"
#include "core/system.h"
#include "loader/entry.h"

static const struct {
    const char *variable;
    enum apex_feature feature;
    enum apex_reason reason;
} signs[] = {
    {"CUDA_LAUNCH_BLOCKING", APEX_SUBMIT, APEX_LAUNCH_BLOCKING},
    {"CUDA_INJECTION64_PATH", APEX_SUBMIT, APEX_PROFILER},
    {"NVTX_INJECTION64_PATH", APEX_SUBMIT, APEX_PROFILER},
    {"NSYS_PROFILING_SESSION_ID", APEX_SUBMIT, APEX_PROFILER},
    {"NV_COMPUTE_PROFILER_PERFWORKS_DIR", APEX_SUBMIT, APEX_PROFILER},
    {"NV_SANITIZER_INJECTION_PORT_BASE", APEX_SUBMIT, APEX_DEBUGGER},
    {"CUDA_LOG_FILE", APEX_SUBMIT, APEX_LOGGING},
    {"CUBLAS_LOGINFO_DBG", APEX_BLAS, APEX_LOGGING},
    {"CUBLASLT_LOG_LEVEL", APEX_BLAS, APEX_LOGGING},
    {"CUBLASLT_LOG_MASK", APEX_BLAS, APEX_LOGGING},
};

void observers_check_environment(void) {
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        const char *value = getenv(signs[i].variable);
        if (value && *value && strcmp(value, "0") != 0)
            step_aside(signs[i].feature, signs[i].reason, signs[i].variable);
    }
}

void observers_check_tracer(void) {
    if (system_number("/proc/self/status", "TracerPid:", 0))
        step_aside(APEX_SUBMIT, APEX_DEBUGGER, "");
}

int on_profiler(struct entry *entry, word *args) {
    (void)args;
    step_aside(APEX_SUBMIT, APEX_PROFILER, entry->function->name);
    return 0;
}
