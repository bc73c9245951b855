#include "calls/contexts.h"

#include "base/map.h"
#include "calls/call.h"
#include "calls/captures.h"
#include "calls/handlers.h"
#include "queue/failure.h"
#include "queue/gate.h"
#include "state/contexts.h"
#include "state/driver.h"
#include "state/events.h"
#include "state/images.h"
#include "state/kernels.h"
#include "state/ranges.h"

static struct map primary_contexts, retains_seen; /* by device + 1 */

struct call state_change_begin(struct entry *entry, const word *args, struct order order) {
    lock();
    gate_close(APEX_STATE_CHANGING);
    unlock();
    struct call call = call_inline(entry, args, order);
    lock();
    return call;
}

int state_change_end(const struct call *call) {
    gate_open(APEX_STATE_CHANGING);
    payoff_note_barrier(call);
    unlock();
    return call->result;
}

static void forget_modules(void) {
    kernels_forget(queue_is_pending(queue_tail()));
    ranges_forget();
    features_forget_kernels();
}

/* NULL stands for every context. */
static void forget_context(CUcontext context) {
    forget_modules();
    streams_forget(context);
    events_forget(context);
    contexts_outdate();
}

/* NULL stands for every context. Undone by gate_open(APEX_STATE_CHANGING). */
static void drain_for_unload(CUcontext context) {
    lock();
    gate_close(APEX_STATE_CHANGING);
    unlock();
    drain_for(context ? ORDER(AFTER_CONTEXT, context) : ORDER(AFTER_EVERYTHING));
    features_unload(context);
}

/* state_change_begin(), for a call that may take a context's kernels away. */
static struct call teardown_begin(struct entry *entry, const word *args, CUcontext context) {
    drain_for_unload(context);
    struct call call = call_inline(entry, args, ORDER(WITHOUT_DRAIN));
    lock();
    return call;
}

/* NULL stands for every context. */
static void drain_and_forget(CUcontext context) {
    drain_for_unload(context);
    lock();
    forget_context(context);
    gate_open(APEX_STATE_CHANGING);
    unlock();
}

COLD void contexts_note_error(int result) {
    if (!error_ends_context(result))
        return;
    /* A context that is gone has no id, so no feature serves it any more. Every exit sees these
     * two.
     */
    if (result != CUDA_ERROR_DEINITIALIZED && result != CUDA_ERROR_CONTEXT_IS_DESTROYED) {
        const char *name = NULL;
        if (driver.cuGetErrorName)
            driver.cuGetErrorName(result, &name);
        features_end_for(APEX_FATAL_ERROR, name ? name : "");
    }
    /* Another GPU's kernel may now wait for ever for this one's, until the program aborts it. */
    drain_and_forget(current_context());
}

int on_unknown(struct entry *entry, word *args) {
    drain_and_forget(NULL);
    return failure_for(entry, args);
}

static int unload(struct entry *entry, const word *args, CUcontext context) {
    drain_for_unload(context);
    if (entry->function->signature[0])
        images_forget(as_pointer(args[0]));
    struct call call = call_inline(entry, args, ORDER(WITHOUT_DRAIN));
    lock();
    forget_modules();
    return state_change_end(&call);
}

int on_unload(struct entry *entry, word *args) { return unload(entry, args, current_context()); }
int on_library_unload(struct entry *entry, word *args) { return unload(entry, args, NULL); }

int on_context_flags(struct entry *entry, word *args) {
    struct call call = state_change_begin(entry, args, ORDER(AFTER_NOTHING));
    contexts_outdate();
    return state_change_end(&call);
}

int on_context_create(struct entry *entry, word *args) {
    int result = on_unordered(entry, args);
    /* Every ABI takes the device last. */
    if (result == CUDA_SUCCESS)
        contexts_note_new((CUdevice)args[entry->function->arity - 1]);
    return result;
}

int on_primary_retain(struct entry *entry, word *args) {
    int result = on_unordered(entry, args);
    if (result == CUDA_SUCCESS) {
        word key = (uint32_t)args[1] + 1;
        lock();
        if (!map_get(&primary_contexts, key))
            contexts_note_new((CUdevice)args[1]);
        map_put(&primary_contexts, key, *(word *)as_pointer(args[0]));
        map_put(&retains_seen, key, map_get(&retains_seen, key) + 1);
        unlock();
    }
    return result;
}

/* Needs the lock, and lets go of it meanwhile. */
static void context_gone(CUcontext context) {
    forget_context(context);
    captures_context_gone(context);
    failure_context_gone(context);
    features_context_gone(context);
    unlock();
    images_forget_context(context);
    lock();
}

/* The same as teardown_begin(), for a call that may end the context. */
static struct call destruction_begin(struct entry *entry, const word *args, CUcontext context) {
    contexts_pause_uses();
    return teardown_begin(entry, args, context);
}

static int destruction_end(const struct call *call) {
    state_change_end(call);
    contexts_resume_uses();
    return call->result;
}

int on_context_destroy(struct entry *entry, word *args) {
    struct call call = destruction_begin(entry, args, as_pointer(args[0]));
    if (call.result == CUDA_SUCCESS)
        context_gone(as_pointer(args[0]));
    return destruction_end(&call);
}

static CUcontext primary_context(word device) {
    lock();
    CUcontext context = as_pointer(map_get(&primary_contexts, (uint32_t)device + 1));
    unlock();
    return context;
}

int on_primary_reset(struct entry *entry, word *args) {
    CUcontext context = primary_context(args[0]);
    struct call call = destruction_begin(entry, args, context);
    map_remove(&retains_seen, (uint32_t)args[0] + 1);
    if (call.result == CUDA_SUCCESS)
        context_gone(context);
    return destruction_end(&call);
}

/* Counts a release. True if a retain that APEX saw is still outstanding. */
static bool count_release(word device) {
    word key = (uint32_t)device + 1;
    lock();
    word retains = map_remove(&retains_seen, key);
    if (retains > 1)
        map_put(&retains_seen, key, retains - 1);
    unlock();
    return retains > 1;
}

/* Libraries retain and release freely; only the last release destroys the context. */
int on_primary_release(struct entry *entry, word *args) {
    CUcontext context = primary_context(args[0]);
    contexts_pause_uses();
    struct call call = count_release(args[0])
                           ? state_change_begin(entry, args, ORDER(AFTER_NOTHING))
                           : teardown_begin(entry, args, context);
    unlock();
    unsigned flags = 0;
    int is_active = 0;
    if (driver.cuDevicePrimaryCtxGetState)
        driver.cuDevicePrimaryCtxGetState((CUdevice)args[0], &flags, &is_active);
    lock();
    if (call.result == CUDA_SUCCESS && !is_active)
        context_gone(context);
    return destruction_end(&call);
}

/* Its work is also its primary context's, whereas the queue takes contexts to be independent. */
int on_green_context(struct entry *entry, word *args) {
    step_aside(APEX_SUBMIT, APEX_UNUSUAL_CALL, "the program has green contexts");
    return on_unordered(entry, args);
}

int on_peer_access(struct entry *entry, word *args) {
    contexts_note_peers();
    return on_unordered(entry, args);
}
