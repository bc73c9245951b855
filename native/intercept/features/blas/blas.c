#include "features/blas/blas.h"

#include "base/lock.h"
#include "base/options.h"
#include "queue/queue.h"

int on_blas_other(struct entry *entry, word *args) {
    (void)entry;
    blas_wait_for(args[0]);
    return 0;
}

int on_blas_untrack(struct entry *entry, word *args) {
    (void)entry;
    lock();
    uint64_t position = blas_untrack(args[0]);
    unlock();
    queue_wait(position);
    return 0;
}

/* It may change any object that it is given, or how the library chooses kernels. */
int on_blas_unknown(struct entry *entry, word *args) {
    (void)entry;
    lock();
    for (int i = 0; i < REGISTER_WORDS; i++)
        blas_untrack(args[i]);
    blas_forget_calls();
    uint64_t position = queue_last_library_call();
    unlock();
    queue_wait(position);
    return 0;
}

/* Log lines and callbacks must come when, and on the thread where, the call is made. */
int on_blas_logger(struct entry *entry, word *args) {
    (void)args;
    step_aside(APEX_BLAS, APEX_LOGGING, entry->function->name);
    return 0;
}

void blas_start(void) {
    static const char *const variables[] = {"CUBLAS_LOGINFO_DBG", "CUBLASLT_LOG_LEVEL",
                                            "CUBLASLT_LOG_MASK"};
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        if (variable_is_on(variables[i]))
            step_aside(APEX_BLAS, APEX_LOGGING, variables[i]);
}

handler *blas_wrap(const struct function *function) {
    static handler *const handlers[CLASS_COUNT] = {
#define CLASS_ROW(name) [CLASS_##name] = on_##name,
        EACH_BLAS_HANDLER(CLASS_ROW)
#undef CLASS_ROW
    };
    return feature_is_wanted(APEX_BLAS) ? handlers[function->kind] : NULL;
}
