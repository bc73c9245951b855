/* Kernel attributes. They are not stream-ordered, and libraries set and read them around most
 * launches, so a drain for each would cost all that deferring gains. */
#include "calls/attributes.h"

#include "base/lock.h"
#include "base/map.h"
#include "calls/call.h"
#include "calls/handlers.h"
#include "queue/gate.h"
#include "queue/queue.h"
#include "record/status.h"
#include "state/contexts.h"
#include "state/driver.h"

#define SHARED_LIMIT CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES

struct request {
    void *handle;
    int *output;
    unsigned attribute;
    int value, device;
    bool has_attribute, has_device;
    word route; /* all that selects whose attribute this is */
};

static struct changes all_changes CALLERS_WRITE;

/* Attributes belong to a context, so another context's queued work does not depend on them. */
static bool kernels_share_queue(void) { return queue_target().context == current_context(); }

uint64_t attributes_last_change(const struct family *family, int64_t shared_bytes) {
    const struct changes *changes = family ? &family->changes : &all_changes;
    bool matters = queue_is_pending(changes->last) && shared_bytes > changes->safe_shared;
    return matters && kernels_share_queue() ? changes->last : 0;
}

static void add_change(struct changes *changes, uint64_t position, int64_t safe_shared) {
    if (!queue_is_pending(changes->last) || safe_shared < changes->safe_shared)
        changes->safe_shared = safe_shared;
    changes->last = position;
}

static void family_note_queued_change(struct family *family, uint64_t position,
                                      int64_t safe_shared) {
    add_change(&family->changes, position, safe_shared);
    add_change(&all_changes, position, safe_shared);
    family->last_use = position;
    kernels_note_queued_change();
}

static struct request read_request(const struct entry *entry, const word *args) {
    struct request request = {.route = hash_add((word)entry->real, (word)current_context())};
    for (const char *letter = entry->function->signature; *letter; letter++, args++) {
        if (*letter == 'f')
            request.handle = as_pointer(*args);
        else if (*letter == 'o')
            request.output = as_pointer(*args);
        else if (*letter == 'a')
            request.attribute = (unsigned)*args;
        else if (*letter == 'v')
            request.value = (int)*args;
        else
            request.device = (int)*args;
        request.has_attribute |= *letter == 'a';
        request.has_device |= *letter == 'd';
    }
    request.route =
        hash_add(hash_add(request.route, (word)request.handle), (unsigned)request.device);
    return request;
}

/* Takes the lock. NULL if the driver cannot be asked about the handle, or does not know it. */
static struct family *lock_family(void *handle) {
    lock();
    if (unlikely(!kernel_find(handle))) {
        unlock();
        kernel_learn_name(handle);
        lock();
    }
    const struct kernel *kernel = kernel_find(handle);
    return kernel ? kernel->family : NULL;
}

static word question_key(const struct family *family, const struct request *request) {
    return hash_add(hash_add(family->state, request->route),
                    (word)request->attribute << 32 | (unsigned)request->value);
}

static bool has_value(const struct family *family, unsigned attribute) {
    return family->known_values & 1U << attribute;
}

static word value_hash(unsigned attribute, int value) {
    return hash_add(attribute + 1, (word)value << 8);
}

/* The state depends on the values alone, so going back to earlier ones finds earlier shapes. */
static void store_value(struct family *family, const struct request *request) {
    unsigned attribute = request->attribute;
    if (has_value(family, attribute))
        family->state ^= value_hash(attribute, family->values[attribute]);
    family->state ^= value_hash(attribute, request->value);
    family->values[attribute] = request->value;
    family->known_values |= 1U << attribute;
}

/* A CUkernel's attribute reaches every context of the device that it is set for. */
static bool reaches_other_contexts(const struct request *request) {
    return request->has_device &&
           (contexts_share_a_device() || current_device() != request->device);
}

/* The most dynamic shared memory with which a launch is sure to survive the change, or -1. */
static int64_t shared_bytes_allowed_by(const struct request *request) {
    if (!request->has_attribute ||
        request->attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
        return INT64_MAX;
    return request->attribute == SHARED_LIMIT ? request->value : -1;
}

static void note_queued(struct family *family, const struct request *request, uint64_t position) {
    int64_t safe_shared = shared_bytes_allowed_by(request);
    int before = has_value(family, SHARED_LIMIT) ? family->values[SHARED_LIMIT] : 0;
    if (request->attribute == SHARED_LIMIT && before < safe_shared)
        safe_shared = before;
    family_note_queued_change(family, position, safe_shared);
    store_value(family, request);
}

static bool set_without_drain(struct entry *entry, const word *args, struct family *family,
                              const struct request *request) {
    if (gate_reason() || family->is_set_by_library_calls || family->setter != request->route ||
        request->attribute >= TRACKED_ATTRIBUTES)
        return false;
    if (has_value(family, request->attribute) &&
        family->values[request->attribute] == request->value)
        return true;
    bool is_known = kernels_recall(question_key(family, request));
    uint64_t position =
        is_known && !reaches_other_contexts(request) ? queue_call(entry, args, NULL) : 0;
    if (position)
        note_queued(family, request, position);
    return position;
}

static void note_set(struct family *family, const struct request *request, bool is_certain) {
    family->has_cluster_size |= request->attribute >= CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH &&
                                request->attribute <= CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH;
    is_certain &= request->attribute < TRACKED_ATTRIBUTES;
    if (!is_certain || family->setter != request->route)
        family_forget_values(family);
    family->setter = request->route;
    if (is_certain) {
        kernels_remember(question_key(family, request), true);
        store_value(family, request);
    }
}

/* Every request waits for the kernel's changes, and a change for the launches that it can fail. */
static struct order order_for(const struct family *family, const struct request *request,
                              bool is_change) {
    if (!kernels_share_queue() && !reaches_other_contexts(request))
        return ORDER(AFTER_NOTHING);
    if (!family)
        return ORDER(AFTER_EVERYTHING);
    uint64_t changes = larger(family->changes.last,
                              family->is_set_by_library_calls ? queue_last_library_call() : 0);
    if (!is_change || !queue_is_pending(family->last_use))
        return ORDER(WITHOUT_DRAIN, NULL, changes);
    if (shared_bytes_allowed_by(request) >= family->most_shared)
        return ORDER(AFTER_NOTHING, NULL, changes);
    return ORDER(WITHOUT_DRAIN, NULL, larger(changes, family->last_use));
}

static bool is_queue_finished(void) {
    return has_stepped_aside(APEX_SUBMIT) && !queue_is_pending(queue_tail());
}

int on_attribute_set(struct entry *entry, word *args) {
    if (is_queue_finished())
        return call_inline(entry, args, ORDER(AFTER_EVERYTHING)).result;
    struct request request = read_request(entry, args);
    struct family *family = lock_family(request.handle);
    if (family && set_without_drain(entry, args, family, &request)) {
        unlock();
        return CUDA_SUCCESS;
    }
    /* Closed before the dependency is read, so that no newer launch can slip in. */
    gate_close(APEX_STATE_CHANGING);
    kernels_begin_change();
    struct order order = order_for(family, &request, true);
    unlock();
    int result = call_inline(entry, args, order).result;
    lock();
    bool was_alone = kernels_end_change();
    const struct kernel *kernel = kernel_find(request.handle);
    if (result == CUDA_SUCCESS && kernel)
        note_set(kernel->family, &request, was_alone);
    else if (result == CUDA_SUCCESS)
        kernels_forget_attributes();
    gate_open(APEX_STATE_CHANGING);
    unlock();
    return result;
}

int on_attribute_get(struct entry *entry, word *args) {
    enum { IS_ANSWER = 1 };
    if (is_queue_finished())
        return call_inline(entry, args, ORDER(AFTER_EVERYTHING)).result;
    struct request request = read_request(entry, args);
    const struct family *family = lock_family(request.handle);
    bool may_remember =
        family && !family->is_set_by_library_calls && !gate_reason() && request.output;
    word key = may_remember ? question_key(family, &request) : 0, answer = kernels_recall(key);
    uint64_t version = kernels_version();
    if (may_remember && answer) {
        unlock();
        *request.output = (int)(answer >> 32);
        return CUDA_SUCCESS;
    }
    struct order order = order_for(family, &request, false);
    unlock();
    int result = call_inline(entry, args, order).result;
    if (may_remember && result == CUDA_SUCCESS) {
        lock();
        if (version && version == kernels_version())
            kernels_remember(key, (word)*request.output << 32 | IS_ANSWER);
        unlock();
    }
    return result;
}

int on_occupancy(struct entry *entry, word *args) {
    struct request request = read_request(entry, args);
    const struct family *family = lock_family(request.handle);
    struct order order = order_for(family, &request, false);
    unlock();
    return call_inline(entry, args, order).result;
}
