#include "queue/failure.h"

#include <stdio.h>
#include <unistd.h>

#include "base/lock.h"
#include "queue/gate.h"
#include "state/driver.h"
#include "state/events.h"

USED_BY_STUBS int failure_error;
static CUcontext failed_context;

static void say(const struct entry *entry, int result) {
    const char *name = "an error";
    if (!entry->is_library && driver.cuGetErrorName)
        driver.cuGetErrorName(result, &name);
    char line[256];
    int length = snprintf(line, sizeof line,
                          "apex: a queued %s failed with %s (%d); later calls on its context will "
                          "fail. APEX_DISABLE=submit reports errors at the call itself.\n",
                          entry->function->name, name ? name : "an error", result);
    ssize_t written = write(STDERR_FILENO, line, smaller((size_t)length, sizeof line - 1));
    (void)written;
}

COLD void failure_raise(const struct operation *operation, int result) {
    if (PEEK(failure_error))
        return;
    lock();
    POKE(failed_context, operation->context);
    POKE(failure_error, operation->entry->is_library ? CUDA_ERROR_LAUNCH_FAILED : result);
    unlock();
    step_aside(APEX_SUBMIT, APEX_FAILED, operation->entry->function->name);
    say(operation->entry, result);
}

void failure_at_exit(void) {
    lock();
    POKE(failed_context, queue_target().context);
    POKE(failure_error, CUDA_ERROR_DEINITIALIZED);
    gate_close(APEX_EXITING);
    unlock();
}

bool failure_discards(const struct operation *operation) {
    return PEEK(failure_error) && operation->context == PEEK(failed_context);
}

static bool names_failed_context(const struct entry *entry, const word *args) {
    if (entry->function->stream != NO_STREAM &&
        stream_context(as_pointer(args[entry->function->stream])) == failed_context)
        return true;
    for (unsigned i = 0; i < entry->function->arity; i++)
        if (as_pointer(args[i]) == failed_context ||
            (event_find(args[i]) && event_find(args[i])->context == failed_context))
            return true;
    return false;
}

COLD int failure_for(const struct entry *entry, const word *args) {
    /* A library call fails by itself, in its own terms, when its driver calls do. */
    if (likely(!PEEK(failure_error)) || entry->is_library)
        return CUDA_SUCCESS;
    switch (entry->kind) {
    case CLASS_init:
    case CLASS_context_create:
    case CLASS_context_destroy:
    case CLASS_primary_retain:
    case CLASS_primary_release:
    case CLASS_primary_reset:
        return CUDA_SUCCESS;
    default:
        break;
    }
    CUcontext current = current_context();
    lock();
    /* Without a current context, a call could only be reaching into one by a handle. */
    bool is_affected = !current || current == failed_context || names_failed_context(entry, args);
    int error = is_affected ? failure_error : CUDA_SUCCESS;
    unlock();
    return error;
}

void failure_context_gone(CUcontext context) {
    if (context == failed_context)
        POKE(failure_error, 0);
}
