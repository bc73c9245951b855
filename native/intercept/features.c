/* Runs the hooks of the features that features.inc lists. */
#include "base/options.h"
#include "features/batch/batch.h"
#include "features/batch/graph_memory.h"
#include "features/batch/grid_ids.h"
#include "features/blas/blas.h"
#include "features/graphs/calls.h"
#include "features/graphs/graphs.h"
#include "features/graphs/own_work.h"
#include "features/graphs/pools.h"
#include "features/graphs/signatures.h"
#include "features/host/host.h"
#include "features/host/placement.h"
#include "features/memory/calls.h"
#include "features/memory/compress.h"
#include "features/memory/l2.h"
#include "features/memory/pool.h"
#include "features/memory/releaser.h"
#include "features/memory/shortage.h"
#include "features/memory/spill.h"
#include "features/reorder/image_copies.h"
#include "features/reorder/reorder.h"
#include "queue/drain.h"
#include "queue/gate.h"
#include "queue/gpu_time.h"
#include "record/status.h"
#include "state/driver.h"
#include "state/mappings.h"

struct feature {
    const char *functions; /* of the driver's, which it cannot do without */
    uint64_t ended_by;     /* the reasons for which `submit` takes it along */
    bool needs_submit;
    bool queues;            /* its calls may be in the queue, which drains as it ends */
    bool reports_verdict;   /* it acts only while queueing pays */
    bool watches_libraries; /* it must see every cuBLAS call */
    enum apex_reason first_report;

    /* These are called only while it is on. */

    void (*start)(void);
    /* Before every kernel launch. */
    void (*launch)(void);
    /* True if it has answered a function of a `query` class from memory. */
    bool (*answer)(const struct entry *, word, word, word);
    /* With the context current: submits several launches from `head` on, or none. */
    struct submitted (*submit)(uint64_t head, uint64_t tail);
    /* From the submit thread, now and then. */
    void (*submitter_idles)(void);
    enum queue_interest (*review)(struct review);
    /* Returns what to keep with the module's origin, or NULL. */
    struct note *(*image_loaded)(struct image_bytes);
    /* From PyTorch's allocator. The size is negative for a free. */
    void (*tensor_changed)(word address, int64_t bytes);

    /* These are called always, as it may have things left to undo. */

    /* Once for each function: a handler to stand in front of its class's and those of the rows
     * above, or NULL. The handler passes calls on with call_inner(). */
    handler *(*wrap)(const struct function *);
    void (*ended)(enum apex_reason);
    /* A queued library call makes this call. */
    void (*nested_call)(const struct entry *);
    /* A context's kernels, or for NULL anyone's, are about to go. None of them is queued. */
    void (*unload)(CUcontext);
    /* The driver has been asked for memory, and has given that much. */
    void (*allocated)(size_t bytes, uint64_t now);
    /* Memory has run out on a device, or for NO_DEVICE on any. `bytes` is 0 if the need is not
     * known. False if it had nothing to release. */
    bool (*release_memory)(CUdevice, size_t bytes);

    /* The same, with the lock. */

    void (*forget_kernels)(void);
    void (*context_gone)(CUcontext);
    /* What the driver would have free without it. */
    uint64_t (*memory_held)(CUcontext, CUdevice);
};

#define BIT(reason) (UINT64_C(1) << (reason))
#define OBSERVERS (BIT(APEX_PROFILER) | BIT(APEX_DEBUGGER) | BIT(APEX_SWITCHED_OFF))
#define UNSEEN (BIT(APEX_BYPASSED) | BIT(APEX_SWITCHED_OFF))
#define CONTEXT_FUNCTIONS                                                                          \
    "cuCtxGetCurrent cuCtxSetCurrent cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuCtxGetDevice "
#define GRAPH_FUNCTIONS                                                                            \
    "cuGraphCreate cuGraphDestroy cuGraphAddKernelNode_v2 cuGraphInstantiateWithFlags "            \
    "cuGraphExecKernelNodeSetParams_v2 cuGraphLaunch cuGraphExecDestroy cuDeviceGetAttribute "     \
    "cuFuncGetModule cuMemGetInfo_v2 "
#define MEMORY_FUNCTIONS                                                                           \
    CONTEXT_FUNCTIONS EVENT_FUNCTIONS "cuStreamGetCtx cuDeviceGetAttribute cuDeviceTotalMem_v2 "   \
                                      "cuMemGetInfo_v2 cuMemAlloc_v2 cuMemFree_v2 "                \
                                      "cuCtxSynchronize cuCtxRecordEvent "

static const struct feature features[APEX_FEATURE_COUNT] = {
#define FEATURE(number, name, is_default, ...) [number] = {__VA_ARGS__},
#include "features.inc"
#undef FEATURE
};

/* Unrolled, so that the compiler drops the rows with no such hook and calls the rest directly. */
#define EACH_WITH(hook)                                                                            \
    _Pragma("GCC unroll 32") for (unsigned i = 0; i < APEX_FEATURE_COUNT; i++) if (features[i].hook)
#define EACH_ON_WITH(hook) EACH_WITH(hook) if (!has_stepped_aside(i))

static void turn_off(enum apex_feature feature, enum apex_reason reason, const char *detail) {
    if (status_turn_off(feature, reason, detail) && feature == APEX_SUBMIT)
        gate_close(reason);
}

/* Then another thread's stuck work need not be waited for, and it may be waiting for this one. */
static bool still_orders_calls(enum apex_reason reason) {
    return reason != APEX_BYPASSED && reason != APEX_UNUSUAL_CALL;
}

/* Bit i of `chosen` is feature i. */
static void end_features(unsigned chosen, enum apex_reason reason, const char *detail) {
    bool drains = false;
    lock();
    for (unsigned i = 0; i < APEX_FEATURE_COUNT; i++) {
        if (chosen >> i & 1)
            turn_off(i, reason, detail);
        else if (features[i].needs_submit && has_stepped_aside(APEX_SUBMIT))
            turn_off(i, status_of(APEX_SUBMIT), detail);
        drains |= chosen >> i & 1 && features[i].queues;
    }
    unlock();
    if (drains && !self.is_submitting)
        drain_for(ORDER(still_orders_calls(reason) ? AFTER_NOTHING : AFTER_EVERYTHING));
    for (unsigned i = 0; i < APEX_FEATURE_COUNT; i++)
        if (chosen >> i & 1 && features[i].ended)
            features[i].ended(reason);
}

static unsigned ended_by(enum apex_reason reason) {
    unsigned chosen = 0;
    for (unsigned i = 0; i < APEX_FEATURE_COUNT; i++)
        chosen |= (unsigned)(features[i].ended_by >> reason & 1) << i;
    return chosen;
}

void step_aside(enum apex_feature feature, enum apex_reason reason, const char *detail) {
    if (feature == APEX_SUBMIT)
        gpu_time_stop();
    end_features(1U << feature | (feature == APEX_SUBMIT ? ended_by(reason) : 0), reason, detail);
}

void features_end_for(enum apex_reason reason, const char *detail) {
    end_features(ended_by(reason), reason, detail);
}

void features_note_bypass(bool is_library, const char *detail) {
    if (!is_library)
        step_aside(APEX_SUBMIT, APEX_BYPASSED, detail);
    EACH_WITH(watches_libraries) step_aside(i, APEX_BYPASSED, detail);
}

void features_start(void) {
    lock();
    for (unsigned i = 0; i < APEX_FEATURE_COUNT; i++) {
        if (!feature_is_wanted(i))
            turn_off(i, options()->features >> i & 1 ? APEX_OBSERVING : APEX_DISABLED, "");
        else if (features[i].needs_submit && has_stepped_aside(APEX_SUBMIT))
            turn_off(i, status_of(APEX_SUBMIT), "needs submit");
        feature_report(i, features[i].first_report, "");
    }
    unlock();
    if (driver.version < MIN_DRIVER_VERSION)
        step_aside(APEX_SUBMIT, APEX_OLD_DRIVER, "");
    char missing[MAX_FUNCTION_NAME];
    EACH_ON_WITH(functions)
    if (driver_lacks(features[i].functions, missing))
        step_aside(i, APEX_MISSING_FUNCTION, missing);
    EACH_ON_WITH(start) features[i].start();
}

handler *features_wrap(enum apex_feature feature, const struct function *function) {
    const struct feature *row = &features[feature];
    bool has_needs = !row->needs_submit || feature_is_wanted(APEX_SUBMIT);
    return row->wrap && has_needs ? row->wrap(function) : NULL;
}

void features_report_verdict(enum apex_reason verdict) {
    EACH_WITH(reports_verdict) feature_report(i, verdict, "");
}

void features_launch(void) { EACH_ON_WITH(launch) features[i].launch(); }

bool features_answer(const struct entry *entry, word first, word second, word third) {
    EACH_ON_WITH(answer) if (features[i].answer(entry, first, second, third)) return true;
    return false;
}

struct submitted features_submit(uint64_t head, uint64_t tail) {
    struct submitted submitted = {0};
    EACH_ON_WITH(submit) if (!submitted.count) submitted = features[i].submit(head, tail);
    return submitted;
}

void features_submitter_idles(void) { EACH_ON_WITH(submitter_idles) features[i].submitter_idles(); }

enum queue_interest features_review(struct review review) {
    enum queue_interest interest = NO_INTEREST;
    EACH_ON_WITH(review) interest = larger(interest, features[i].review(review));
    return interest;
}

bool features_want_images(void) {
    EACH_ON_WITH(image_loaded) return true;
    return false;
}

void features_image_loaded(struct origin *origin, struct image_bytes bytes) {
    EACH_ON_WITH(image_loaded) origin->notes[i] = features[i].image_loaded(bytes);
}

void features_tensor_changed(word address, int64_t bytes) {
    EACH_ON_WITH(tensor_changed) features[i].tensor_changed(address, bytes);
}

void features_nested_call(const struct entry *entry) {
    EACH_WITH(nested_call) features[i].nested_call(entry);
}

void features_unload(CUcontext context) { EACH_WITH(unload) features[i].unload(context); }

void features_allocated(size_t bytes, uint64_t now) {
    EACH_WITH(allocated) features[i].allocated(bytes, now);
}

bool features_release_memory(CUdevice device, size_t bytes) {
    bool has_released = false;
    EACH_WITH(release_memory) has_released |= features[i].release_memory(device, bytes);
    return has_released;
}

void features_forget_kernels(void) { EACH_WITH(forget_kernels) features[i].forget_kernels(); }

void features_context_gone(CUcontext context) {
    EACH_WITH(context_gone) features[i].context_gone(context);
}

uint64_t features_memory_held(CUcontext context, CUdevice device) {
    uint64_t bytes = 0;
    EACH_WITH(memory_held) bytes += features[i].memory_held(context, device);
    return bytes;
}
