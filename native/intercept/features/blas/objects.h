/* cuBLAS handles and descriptors as they will be once the queue has run. A call on one that is not
 * here runs inline, and has no queued call to wait for. */
#pragma once

#include "base/base.h"

enum { MAX_SETTINGS = 16 };

/* The letters of functions.txt. */
enum { KIND_HANDLE = 'h', KIND_MATMUL = 'M', KIND_LAYOUT = 'L', KIND_PREFERENCE = 'P' };
enum { SETTING_STREAM = 's', SETTING_WORKSPACE = 'w', SETTING_POINTER_MODE = 'p' };
/* From cublasLt.h. */
enum { MATMUL_SCALE_TYPE = 1, MATMUL_POINTER_MODE = 2 };

struct blas_object {
    word identity;     /* a serial number for a handle; a descriptor's arguments of creation */
    word contents;     /* a hash of `identity` and the settings */
    uint64_t last_use; /* queue position */
    char kind;
    uint8_t setting_count;
    uint8_t setting_ids[MAX_SETTINGS];
    word setting_values[MAX_SETTINGS];
    word setting_addresses[MAX_SETTINGS]; /* only with `reorder` */
};

/* What the letter after the slash in an entry's signature names. */
struct entry;
char blas_subject_of(const struct entry *entry);
/* All that validity can depend on in a device pointer: whether it is NULL, and its alignment. */
word blas_pointer_class(word pointer);

/* These need the lock. */

struct blas_object *blas_find(word address);
struct blas_object *blas_track(word address, char kind, word identity);
/* Returns the position of its last queued use. */
uint64_t blas_untrack(word address);
/* False if the object has no room for it. */
bool blas_store(struct blas_object *object, uint8_t id, word value);
word blas_setting(const struct blas_object *object, uint8_t id, word otherwise);
/* For a pointer that has just been stored, as its class. */
void blas_store_address(struct blas_object *object, uint8_t id, word address);
/* 0 for a pointer that is NULL or unset. */
word blas_address(const struct blas_object *object, uint8_t id);

/* What is known about a call, by a hash of all that its outcome depends on. */
void *blas_recall(word key);
void *blas_remember(word key, size_t size);
/* Changes when calls are forgotten. */
uint64_t blas_generation(void);
void blas_forget_calls(void);

/* Must not have it. Waits for the queued calls that use the object. */
void blas_wait_for(word address);
