#include "queue/observers.h"

#include "base/hooks.h"
#include "base/options.h"
#include "base/system.h"

static const struct {
    const char *variable;
    enum apex_reason reason;
} signs[] = {
    {"CUDA_LAUNCH_BLOCKING", APEX_LAUNCH_BLOCKING},
    {"CUDA_INJECTION64_PATH", APEX_PROFILER},
    {"NVTX_INJECTION64_PATH", APEX_PROFILER},
    {"NSYS_PROFILING_SESSION_ID", APEX_PROFILER},
    {"NV_COMPUTE_PROFILER_PERFWORKS_DIR", APEX_PROFILER},
    {"NV_SANITIZER_INJECTION_PORT_BASE", APEX_DEBUGGER},
    {"CUDA_LOG_FILE", APEX_LOGGING},
};

void observers_check_environment(void) {
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (variable_is_on(signs[i].variable))
            step_aside(APEX_SUBMIT, signs[i].reason, signs[i].variable);
}

void observers_check_tracer(void) {
    if (system_number("/proc/self/status", "TracerPid:", 0))
        step_aside(APEX_SUBMIT, APEX_DEBUGGER, "");
}
