/* cuBLASLt descriptors. Calls on them run at once, so their errors are the library's own. One that
 * a queued call still needs is changed only after that call, and destroyed later. */
#include <string.h>

#include "base/lock.h"
#include "base/map.h"
#include "features/blas/blas.h"
#include "queue/queue.h"

enum { ARG_DESCRIPTOR, ARG_ATTRIBUTE, ARG_BUFFER, ARG_SIZE };
/* From cublasLt.h. Later attributes can refer to other objects, which APEX does not follow. */
enum { LAST_MATMUL_ATTRIBUTE = 37, LAST_LAYOUT_ATTRIBUTE = 8 };
static const uint64_t MATMUL_POINTER_ATTRIBUTES =
    1ULL << 8 | 1ULL << 11 | 0x1fULL << 17 | 1ULL << 23 | 1ULL << 24 | 1ULL << 36;

/* Destroyed by the program's own threads, as the allocator is quickest that way. */
enum { MAX_RETIRED = 512 };
static struct retired {
    struct entry *destroy;
    word descriptor;
    uint64_t last_use;
} retired[MAX_RETIRED];
static size_t next_retired CALLERS_WRITE;

int on_descriptor_create(struct entry *entry, word *args) {
    enum { ARG_SCALE_TYPE = 2 };
    int status = call_real(entry, args);
    if (status != 0)
        return status;
    const char *signature = entry->function->signature;
    word identity = (word)entry->real;
    for (unsigned i = 1; i < entry->function->arity; i++)
        identity = hash_add(identity, signature[i] == 'i' ? (uint32_t)args[i] : args[i]);
    lock();
    struct blas_object *object =
        blas_track(*(word *)as_pointer(args[0]), blas_subject_of(entry), identity);
    if (object && object->kind == KIND_MATMUL)
        blas_store(object, MATMUL_SCALE_TYPE, (uint32_t)args[ARG_SCALE_TYPE]);
    unlock();
    return status;
}

static bool store_attribute(struct blas_object *object, const word *args) {
    uint32_t attribute = (uint32_t)args[ARG_ATTRIBUTE];
    uint32_t last = object->kind == KIND_MATMUL   ? LAST_MATMUL_ATTRIBUTE
                    : object->kind == KIND_LAYOUT ? LAST_LAYOUT_ATTRIBUTE
                                                  : UINT8_MAX;
    word value = 0;
    if (attribute > last || args[ARG_SIZE] > sizeof value || !args[ARG_BUFFER])
        return false;
    memcpy(&value, as_pointer(args[ARG_BUFFER]), args[ARG_SIZE]);
    if (object->kind == KIND_MATMUL && MATMUL_POINTER_ATTRIBUTES >> attribute & 1)
        value = blas_pointer_class(value);
    return blas_store(object, (uint8_t)attribute, value);
}

int on_descriptor_set(struct entry *entry, word *args) {
    blas_wait_for(args[ARG_DESCRIPTOR]);
    int status = call_real(entry, args);
    lock();
    struct blas_object *object = blas_find(args[ARG_DESCRIPTOR]);
    /* A refused value may still have been stored in part. */
    if (object && (status != 0 || !store_attribute(object, args)))
        blas_untrack(args[ARG_DESCRIPTOR]);
    unlock();
    return status;
}

int on_descriptor_destroy(struct entry *entry, word *args) {
    lock();
    struct retired due = {entry, args[ARG_DESCRIPTOR], blas_untrack(args[ARG_DESCRIPTOR])};
    bool is_kept = due.last_use;
    if (is_kept) {
        struct retired *slot = &retired[next_retired++ % MAX_RETIRED], oldest = *slot;
        *slot = due;
        due = oldest;
    }
    unlock();
    if (!due.destroy)
        return 0;
    queue_wait(due.last_use);
    word own_args[REGISTER_WORDS] = {due.descriptor};
    int status = call_real(due.destroy, own_args);
    return is_kept ? 0 : status;
}
