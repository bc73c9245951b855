/* `blas`: queues whole cuBLAS calls, and answers the questions that frameworks ask around each. */
#pragma once

#include "features/blas/objects.h"
#include "loader/entry.h"

// clang-format off
#define EACH_BLAS_HANDLER(X)                                                                       \
    X(get_device) X(primary_state) X(matmul) X(heuristic) X(handle_create) X(handle_destroy)       \
    X(handle_set) X(handle_get) X(descriptor_create) X(descriptor_set) X(descriptor_destroy)       \
    X(blas_untrack) X(blas_logger) X(blas_unknown) X(blas_other)
// clang-format on
#define BLAS_HANDLER(name) handler on_##name;
EACH_BLAS_HANDLER(BLAS_HANDLER)
#undef BLAS_HANDLER

void blas_start(void);
handler *blas_wrap(const struct function *function);
/* False if the call has to be made. Its handler then remembers the answer. */
bool hot_query_recall(const struct entry *entry, word first, word second, word third);
void matmul_note_queued_call(const struct entry *entry);
