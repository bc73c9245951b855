/* A cuBLAS handle's settings travel through the queue with the matrix calls that read them. */
#include "base/life.h"
#include "base/lock.h"
#include "base/map.h"
#include "features/blas/blas.h"
#include "loader/loading.h"
#include "queue/gate.h"
#include "queue/queue.h"
#include "record/status.h"

enum { ARG_HANDLE, ARG_VALUE, ARG_SIZE };
static const word UNSET = UINT64_MAX;

int on_handle_create(struct entry *entry, word *args) {
    static word handles_made;
    int status = call_real(entry, args);
    if (status == 0 && process_is_running()) {
        loading_keep(entry->real);
        lock();
        blas_track(*(word *)as_pointer(args[0]), KIND_HANDLE, ++handles_made);
        unlock();
    }
    return status;
}

int on_handle_destroy(struct entry *entry, word *args) {
    on_blas_untrack(entry, args);
    return call_real(entry, args);
}

static word value_of(char setting, const word *args) {
    if (setting == SETTING_WORKSPACE)
        return hash_add(blas_pointer_class(args[ARG_VALUE]), args[ARG_SIZE] << 8);
    return setting == SETTING_STREAM ? args[ARG_VALUE] : (uint32_t)args[ARG_VALUE];
}

static word call_key(const struct entry *entry, const struct blas_object *handle, word value) {
    return hash_add(hash_add(handle->identity, (word)entry->real), value);
}

static void store(struct blas_object *handle, char setting, word value) {
    blas_store(handle, (uint8_t)setting, value);
    /* Setting the stream puts the default workspace back. */
    if (setting == SETTING_STREAM)
        blas_store(handle, SETTING_WORKSPACE, 0);
}

static bool set_without_wait(struct entry *entry, const word *args, struct blas_object *handle,
                             word value) {
    char setting = blas_subject_of(entry);
    if (gate_reason() || has_stepped_aside(APEX_BLAS) ||
        !blas_recall(call_key(entry, handle, value)))
        return false;
    bool is_plain_value = setting != SETTING_STREAM && setting != SETTING_WORKSPACE;
    if (is_plain_value && blas_setting(handle, (uint8_t)setting, UNSET) == value)
        return true;
    CUstream stream = setting == SETTING_STREAM ? stream_named(entry, as_pointer(value)) : NULL;
    uint64_t position = !stream || stream_context(stream) ? queue_call(entry, args, NULL) : 0;
    if (!position)
        return false;
    handle->last_use = position;
    store(handle, setting, value);
    return true;
}

int on_handle_set(struct entry *entry, word *args) {
    word value = value_of(blas_subject_of(entry), args);
    lock();
    struct blas_object *handle = blas_find(args[ARG_HANDLE]);
    bool is_done = handle && set_without_wait(entry, args, handle, value);
    uint64_t position = handle ? handle->last_use : 0;
    unlock();
    if (is_done)
        return 0;
    queue_wait(position);
    int status = call_real(entry, args);
    lock();
    handle = blas_find(args[ARG_HANDLE]);
    if (handle && status == 0) {
        word key = call_key(entry, handle, value);
        if (!blas_recall(key))
            blas_remember(key, 1);
        store(handle, blas_subject_of(entry), value);
    }
    unlock();
    return status;
}

/* Gives the answer that the library gave the last time that the setting had this value. */
int on_handle_get(struct entry *entry, word *args) {
    int *output = as_pointer(args[ARG_VALUE]);
    lock();
    const struct blas_object *handle =
        output && !has_stepped_aside(APEX_BLAS) ? blas_find(args[ARG_HANDLE]) : NULL;
    word key = handle ? call_key(entry, handle,
                                 blas_setting(handle, (uint8_t)blas_subject_of(entry), UNSET))
                      : 0;
    const int *known = blas_recall(key);
    int answer = known ? *known : 0;
    unlock();
    if (known && output) {
        *output = answer;
        return 0;
    }
    blas_wait_for(args[ARG_HANDLE]);
    int status = call_real(entry, args);
    if (status == 0 && key) {
        lock();
        int *kept = blas_remember(key, sizeof *kept);
        if (kept)
            *kept = *output;
        unlock();
    }
    return status;
}
