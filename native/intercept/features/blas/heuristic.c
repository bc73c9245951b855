/* cublasLtMatmulAlgoGetHeuristic, which frameworks ask before every matrix call. The same question
 * gets the answer that the library gave before. */
#include <string.h>

#include "base/lock.h"
#include "base/map.h"
#include "features/blas/blas.h"
#include "queue/gate.h"
#include "record/status.h"
#include "state/driver.h"

enum { ARG_HANDLE = 0, ARG_WANTED = 7, ARG_RESULTS = 8, ARG_FOUND = 9 };
/* cublasLtMatmulHeuristicResult_t */
enum { RESULT_BYTES = 96 };

/* Needs the lock. 0 for a question that cannot be recognised again. */
static word question_key(const struct entry *entry, const word *args, CUcontext context) {
    /* With one result wanted and found, the library has written exactly that one. */
    if ((int)args[ARG_WANTED] != 1 || !args[ARG_RESULTS] || !args[ARG_FOUND] || gate_reason() ||
        has_stepped_aside(APEX_BLAS))
        return 0;
    word key = hash_add((word)entry->real, (word)context << 7);
    for (int i = ARG_HANDLE; i < ARG_WANTED; i++) {
        const struct blas_object *object = blas_find(args[i]);
        if (!object)
            return 0;
        key = hash_add(key, object->contents);
    }
    return key;
}

int on_heuristic(struct entry *entry, word *args) {
    CUcontext context = current_context();
    int *found = as_pointer(args[ARG_FOUND]);
    char answer[RESULT_BYTES];
    lock();
    word key = question_key(entry, args, context);
    uint64_t generation = blas_generation();
    const void *known = blas_recall(key);
    if (known)
        memcpy(answer, known, sizeof answer);
    unlock();
    if (known) {
        memcpy(as_pointer(args[ARG_RESULTS]), answer, sizeof answer);
        *found = 1;
        return 0;
    }
    blas_wait_for(args[ARG_HANDLE]);
    int status = call_real(entry, args);
    if (status == 0 && key && *found == 1) {
        lock();
        void *kept = generation == blas_generation() ? blas_remember(key, RESULT_BYTES) : NULL;
        if (kept)
            memcpy(kept, as_pointer(args[ARG_RESULTS]), RESULT_BYTES);
        unlock();
    }
    return status;
}
