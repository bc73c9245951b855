#include "features/reorder/reorder.h"

#include <string.h>

#include "base/life.h"
#include "base/options.h"
#include "base/time.h"
#include "calls/allocations.h"
#include "calls/handlers.h"
#include "features/reorder/branches.h"
#include "features/reorder/captured.h"
#include "features/reorder/operands.h"
#include "features/reorder/products.h"
#include "features/reorder/user_graphs.h"
#include "record/status.h"
#include "state/driver.h"

/* In microseconds. */
enum { KEEP_QUEUEING = 1000000, BETWEEN_ATTEMPTS = 30000000 };

static uint64_t queue_until;

bool reorder_is_on(void) { return !has_stepped_aside(APEX_REORDER); }

void reorder_note_tensor(word address, int64_t bytes) {
    if (!process_is_running())
        return;
    if (bytes > 0)
        buffer_add(TENSORS, (struct extent){address, address + (word)bytes});
    else
        buffer_remove(TENSORS, address);
}

void reorder_keep_queueing(void) {
    POKE(queue_until, ticks_now() + ticks_in_microseconds(KEEP_QUEUEING));
}

/* Side by side, kernels may finish sooner although the GPU was what the program waited for. */
enum queue_interest reorder_review(struct review review) {
    static uint64_t next_attempt;
    uint64_t now = ticks_now();
    if (!review.has_long_runs || has_stepped_aside(APEX_BATCH))
        return NO_INTEREST;
    if (now > PEEK(next_attempt) && messages_have_reader()) {
        POKE(next_attempt, now + ticks_in_microseconds(BETWEEN_ATTEMPTS));
        reorder_keep_queueing();
    }
    return now < PEEK(queue_until) ? NEEDS_QUEUE : NO_INTEREST;
}

bool reorder_keeps_every_plan;

void reorder_start(void) {
    reorder_keeps_every_plan = setting_is("APEX_REORDER", "always");
    batch_use_launcher(&branches_launcher);
}

void reorder_report(enum apex_reason reason) {
    static enum apex_reason reported = APEX_FEW_LAUNCHES;
    enum apex_reason before = PEEK(reported);
    if (before == reason || before == APEX_ACTIVE ||
        (before == APEX_NO_GAIN && reason != APEX_ACTIVE))
        return;
    lock();
    POKE(reported, reason);
    feature_report(APEX_REORDER, reason, "");
    unlock();
}

/* What `spill` hands out, and a pool on the host, are not device memory. */
static int allocate(struct entry *entry, word *args) {
    size_t bytes = args[1];
    int result = call_inner(APEX_REORDER, entry, args);
    if (result != CUDA_SUCCESS || !reorder_is_on())
        return result;
    if (entry->kind == CLASS_alloc_pitch)
        bytes = *(size_t *)as_pointer(args[ARG_PITCH]) * args[ARG_HEIGHT];
    word address = *(word *)as_pointer(args[0]);
    if (memory_at(address) == PLAIN_DEVICE_MEMORY)
        buffer_add(ALLOCATIONS, (struct extent){address, address + bytes});
    return result;
}

static int release(struct entry *entry, word *args) {
    buffer_remove(ALLOCATIONS, args[0]);
    return call_inner(APEX_REORDER, entry, args);
}

/* Another process may now watch it, as the host may watch mapped memory. */
static int share(struct entry *entry, word *args) {
    buffer_remove(ALLOCATIONS, args[1]);
    return call_inner(APEX_REORDER, entry, args);
}

/* Contexts are not told apart, so those that remain lose what was known of them too. */
static int end_context(struct entry *entry, word *args) {
    int result = call_inner(APEX_REORDER, entry, args), is_active = 0;
    unsigned flags = 0;
    if (result != CUDA_SUCCESS || !reorder_is_on())
        return result;
    if (entry->kind == CLASS_primary_release)
        driver.cuDevicePrimaryCtxGetState((CUdevice)args[0], &flags, &is_active);
    if (!is_active) {
        buffers_forget();
        user_graphs_forget(entry->kind == CLASS_context_destroy ? as_pointer(args[0]) : NULL,
                           (CUdevice)args[0]);
    }
    return result;
}

/* It may free memory or change a graph. */
static int end_for_unknown_call(struct entry *entry, word *args) {
    step_aside(APEX_REORDER, APEX_BYPASSED, entry->function->name);
    return call_inner(APEX_REORDER, entry, args);
}

/* The first row that fits decides. A name stands for all of its ABIs, and `*` for any ending. */
static const struct {
    const char *name;
    handler *handle;
} hooks[] = {
    {"cuLaunchKernel", captured_launch},
    {"cuLaunchKernelEx", captured_launch},
    {"cuMemAlloc", allocate},
    {"cuMemAllocAsync", allocate},
    {"cuMemAllocFromPoolAsync", allocate},
    {"cuMemAllocPitch", allocate},
    {"cuMemFree", release},
    {"cuMemFreeAsync", release},
    {"cuIpcGetMemHandle", share},
    {"cuMemPoolExportPointer", share},
    {"cuCtxDestroy", end_context},
    {"cuDevicePrimaryCtxRelease", end_context},
    {"cuDevicePrimaryCtxReset", end_context},
    {"cuGraphInstantiate*", user_graph_instantiate},
    {"cuGraphLaunch", user_graph_launch},
    {"cuGraphExecDestroy", user_graph_destroy},
    {"cuGraphExecUpdate", user_graph_update},
    {"cuGraphExecGet*", NULL},
    {"cuGraphExec*", user_graph_change_node},
    {"cuGraphNodeSetEnabled", user_graph_change_node},
    {"cublasSetWorkspace", operands_set_workspace},
    {"cublasLtMatmulDescSetAttribute", operands_set_attribute},
};

handler *reorder_wrap(const struct function *function) {
    if (!feature_is_wanted(APEX_REORDER))
        return NULL;
    if (function->kind == CLASS_unknown)
        return end_for_unknown_call;
    if (function->kind == CLASS_matmul)
        return product_call;
    for (size_t i = 0; i < COUNT_OF(hooks); i++) {
        size_t length = strcspn(hooks[i].name, "*");
        if (strncmp(function->name, hooks[i].name, length) == 0 &&
            (hooks[i].name[length] || !function->name[length] || function->name[length] == '_'))
            return hooks[i].handle;
    }
    return NULL;
}
