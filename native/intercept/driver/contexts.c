#include "driver/contexts.h"

#include "batch/batch.h"
#include "batch/graph_memory.h"
#include "blas/objects.h"
#include "core/failure.h"
#include "core/gate.h"
#include "core/lock.h"
#include "core/map.h"
#include "driver/captures.h"
#include "driver/driver.h"
#include "driver/events.h"
#include "driver/images.h"
#include "driver/kernels.h"
#include "driver/ranges.h"
#include "driver/streams.h"
#include "pool/arenas.h"

static uint64_t generation OWN_LINE = 1;
static struct map primary_contexts, retains_seen; /* by device + 1 */
static unsigned contexts_made;
static uint64_t devices_with_context;
static bool have_peers;

bool contexts_are_several(void) { return PEEK(contexts_made) > 1; }

bool contexts_share_a_device(void) {
    return PEEK(contexts_made) > (unsigned)__builtin_popcountll(PEEK(devices_with_context));
}

bool contexts_have_peers(void) { return PEEK(have_peers); }
void contexts_note_peers(void) { POKE(have_peers, true); }

static void count_context(CUdevice device) {
    ADD(contexts_made, 1);
    __atomic_fetch_or(&devices_with_context, (uint64_t)1 << device % 64, __ATOMIC_RELAXED);
}

uint64_t contexts_generation(void) { return PEEK(generation); }

void contexts_outdate(void) { POKE(generation, generation + 1); }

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
    judge_barrier(call);
    unlock();
    return call->result;
}

static void forget_modules(void) {
    kernels_forget();
    ranges_forget();
    blas_forget_calls();
}

/* NULL stands for every context. */
static void forget_context(CUcontext context) {
    forget_modules();
    streams_forget(context);
    events_forget(context);
    contexts_outdate();
}

/* NULL stands for every context. Undone by gate_open(APEX_STATE_CHANGING). */
static void drain_and_drop_graphs(CUcontext context) {
    lock();
    gate_close(APEX_STATE_CHANGING);
    unlock();
    drain_for(context ? ORDER(AFTER_CONTEXT, context) : ORDER(AFTER_EVERYTHING));
    batch_drop_graphs(context);
}

/* state_change_begin(), for a call that may take a context's kernels away. */
static struct call teardown_begin(struct entry *entry, const word *args, CUcontext context) {
    drain_and_drop_graphs(context);
    struct call call = call_inline(entry, args, ORDER(WITHOUT_DRAIN));
    lock();
    return call;
}

/* NULL stands for every context. */
static void drain_and_forget(CUcontext context) {
    drain_and_drop_graphs(context);
    lock();
    forget_context(context);
    gate_open(APEX_STATE_CHANGING);
    unlock();
}

bool error_ends_context(int result) {
    switch (result) {
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case CUDA_ERROR_UNKNOWN:
        return true;
    default:
        return false;
    }
}

COLD void contexts_note_error(int result) {
    if (!error_ends_context(result))
        return;
    /* A context that is gone has no id, so the pool serves it no more. Every exit sees these two.
     */
    if (result != CUDA_ERROR_DEINITIALIZED && result != CUDA_ERROR_CONTEXT_IS_DESTROYED) {
        const char *name = NULL;
        if (driver.cuGetErrorName)
            driver.cuGetErrorName(result, &name);
        step_aside(APEX_POOL, APEX_FATAL_ERROR, name ? name : "");
    }
    /* Another GPU's kernel may now wait for ever for this one's, until the program aborts it. */
    drain_and_forget(current_context());
}

int on_unknown(struct entry *entry, word *args) {
    drain_and_forget(NULL);
    /* It may start work, begin a capture or end a context, and APEX does not see it return. */
    step_aside(APEX_POOL, APEX_BYPASSED, entry->function->name);
    return failure_for(entry, args);
}

static int unload(struct entry *entry, const word *args, CUcontext context) {
    drain_and_drop_graphs(context);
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
        count_context((CUdevice)args[entry->function->arity - 1]);
    return result;
}

int on_primary_retain(struct entry *entry, word *args) {
    int result = on_unordered(entry, args);
    if (result == CUDA_SUCCESS) {
        word key = (uint32_t)args[1] + 1;
        lock();
        if (!map_get(&primary_contexts, key))
            count_context((CUdevice)args[1]);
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
    arenas_context_gone(context);
    graph_memory_forget(context);
    unlock();
    images_forget_context(context);
    lock();
}

/* The same as teardown_begin(), for a call that may end the context. */
static struct call destruction_begin(struct entry *entry, const word *args, CUcontext context) {
    arenas_pause();
    return teardown_begin(entry, args, context);
}

static int destruction_end(const struct call *call) {
    state_change_end(call);
    arenas_resume();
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
static bool stays_retained(word device) {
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
    arenas_pause();
    struct call call = stays_retained(args[0])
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
