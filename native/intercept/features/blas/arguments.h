/* A matrix call's arguments, read by the signature in functions.txt. */
#pragma once

#include "features/blas/objects.h"
#include "loader/entry.h"

enum { MAX_SCALAR_BYTES = 16, ALGORITHM_BYTES = 64, MAX_OBJECTS_A_CALL = 6 };

struct matmul_shape {
    word key; /* calls with equal keys behave alike; 0 if this one must run inline */
    CUstream stream;
    size_t scalar_bytes; /* 0 where alpha and beta are on the device */
    size_t object_count;
    struct blas_object *objects[MAX_OBJECTS_A_CALL];
};

struct matmul_copy {
    _Alignas(MAX_SCALAR_BYTES) char scalars[2][MAX_SCALAR_BYTES];
    word args[MAX_WORDS];
    char algorithm[ALGORITHM_BYTES];
};

/* Whether a letter of a signature is alpha or beta. */
bool matmul_is_scalar(char letter);
/* Needs the lock, and the objects are good only while it is held. */
struct matmul_shape matmul_shape(const struct entry *entry, const word *args, CUcontext context);
/* Copies the arguments and the host memory that they point to. */
void matmul_copy(struct matmul_copy *copy, const struct entry *entry, const word *args,
                 size_t scalar_bytes);
