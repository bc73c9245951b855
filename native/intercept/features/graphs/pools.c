/* PyTorch still counts memory as its own after it is taken back, and finds its blocks by address.
 * So the memory is mapped, and its addresses stay reserved until PyTorch frees them. */
#include "features/graphs/pools.h"

#include <stdlib.h>

#include "base/life.h"
#include "base/lock.h"
#include "base/time.h"
#include "features/graphs/graphs.h"
#include "features/graphs/own_work.h"
#include "queue/gate.h"
#include "queue/queue.h"
#include "state/blocks.h"
#include "state/contexts.h"
#include "state/driver.h"
#include "state/mappings.h"
#include "state/ranges.h"

enum { HOLD_PATIENCE_MICROSECONDS = 1000000 };
enum { TAKING_BACK = 1 << 30 };

struct piece {
    struct piece *next;
    CUcontext context;
    CUdevice device;
    CUdeviceptr address;
    size_t bytes;
    bool is_mapped, is_freed;
};

static struct spinlock pieces_lock;
static struct piece *pieces;
static uint64_t bytes_on[APEX_MAX_DEVICES];

static unsigned holds; /* a count, plus TAKING_BACK */
static __thread unsigned own_holds;
static uint64_t last_use; /* in the queue */

static void count_bytes(CUdevice device, uint64_t change) {
    ADD(agent.memory_bytes, change);
    ADD(bytes_on[device], change);
}

uint64_t pools_bytes_on(CUcontext context, CUdevice device) {
    (void)context;
    return (unsigned)device < APEX_MAX_DEVICES ? PEEK(bytes_on[device]) : 0;
}

static CUdeviceptr map_new(CUdevice device, size_t bytes) {
    const CUmemAllocationProp wanted = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                        .location = device_location(device)};
    CUmemGenericAllocationHandle memory = 0;
    if (driver.cuMemCreate(&memory, bytes, &wanted, 0) != CUDA_SUCCESS)
        return 0;
    CUdeviceptr address = mapping_make(memory, device, bytes);
    driver.cuMemRelease(memory);
    return address;
}

void *apex_graphs_alloc(size_t bytes, int device, void *stream) {
    (void)stream;
    bytes = round_up(bytes, DEVICE_PAGE_BYTES);
    if (!graphs_is_on() || !bytes || (unsigned)device >= APEX_MAX_DEVICES)
        return NULL;
    spin_lock(&pieces_lock);
    bool fits = bytes <= excess(PEEK(agent.memory_limit), PEEK(agent.memory_bytes));
    struct piece *piece = fits ? malloc(sizeof *piece) : NULL;
    CUstreamCaptureMode mode = capture_mode_exchange(CU_STREAM_CAPTURE_MODE_RELAXED);
    CUdeviceptr address = piece ? map_new(device, bytes) : 0;
    capture_mode_exchange(mode);
    if (address) {
        *piece = (struct piece){pieces, current_context(), device, address, bytes, true, false};
        pieces = piece;
        count_bytes(device, bytes);
    } else {
        free(piece);
    }
    spin_unlock(&pieces_lock);
    return as_pointer(address);
}

static void unmap(struct piece *piece) {
    if (driver.cuCtxPushCurrent_v2(piece->context) == CUDA_SUCCESS) {
        driver.cuCtxSynchronize();
        driver.cuCtxPopCurrent_v2(NULL);
    }
    driver.cuMemUnmap(piece->address, piece->bytes);
    piece->is_mapped = false;
    count_bytes(piece->device, -piece->bytes);
    lock();
    ranges_forget();
    unlock();
}

/* Between context_use_begin() and its end, with no use of the memory left in the queue. */
static void give_back(bool is_all_wanted) {
    spin_lock(&pieces_lock);
    for (struct piece **link = &pieces; *link;) {
        struct piece *piece = *link;
        if (piece->is_mapped && (piece->is_freed || is_all_wanted))
            unmap(piece);
        if (!piece->is_freed) {
            link = &piece->next;
            continue;
        }
        driver.cuMemAddressFree(piece->address, piece->bytes);
        *link = piece->next;
        free(piece);
    }
    spin_unlock(&pieces_lock);
}

/* False during a capture, which a wait for the GPU would spoil. */
static bool begin_giving_back(void) {
    lock();
    bool may_begin = context_use_begin();
    unlock();
    return may_begin;
}

/* During a capture, the memory stays until the next free. */
void apex_graphs_free(void *address, size_t bytes, int device, void *stream) {
    (void)bytes, (void)device, (void)stream;
    if (!process_is_running())
        return;
    spin_lock(&pieces_lock);
    for (struct piece *piece = pieces; piece; piece = piece->next)
        piece->is_freed |= piece->address == (word)address;
    spin_unlock(&pieces_lock);
    queue_wait(queue_tail());
    if (begin_giving_back()) {
        give_back(false);
        context_use_end();
    }
}

int apex_graphs_hold(void) {
    if (graphs_is_on())
        gate_obey_switch();
    if (__atomic_fetch_add(&holds, 1, __ATOMIC_ACQUIRE) & TAKING_BACK || !graphs_is_on()) {
        __atomic_fetch_sub(&holds, 1, __ATOMIC_RELAXED);
        return 0;
    }
    own_holds++;
    return 1;
}

void apex_graphs_release(int calls_replayed) {
    if (!own_holds)
        return;
    own_holds--;
    if (calls_replayed > 0 && process_is_running())
        graphs_count_replayed((unsigned)calls_replayed);
    POKE(last_use, queue_tail());
    /* Release: whoever takes the memory back sees the work that was issued on it. */
    __atomic_fetch_sub(&holds, 1, __ATOMIC_RELEASE);
}

/* Libraries ask for more than the device has, to see what fits. */
static bool could_help(CUdevice device, size_t bytes) {
    size_t free_bytes = 0, total = 0;
    uint64_t held = device == NO_DEVICE ? PEEK(agent.memory_bytes) : pools_bytes_on(NULL, device);
    return held && (!bytes || driver.cuMemGetInfo_v2(&free_bytes, &total) != CUDA_SUCCESS ||
                    excess(bytes, free_bytes) <= held);
}

/* Waits a while for other threads' holds to end. If true, none begins until `holds` is cleared. */
static bool stop_holds(void) {
    uint64_t deadline = ticks_now() + ticks_in_microseconds(HOLD_PATIENCE_MICROSECONDS);
    for (unsigned rounds = 0; ticks_now() < deadline; back_off(&rounds))
        if (__atomic_compare_exchange_n(&holds, &(unsigned){0}, TAKING_BACK, false,
                                        __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
            return true;
    return false;
}

COLD bool pools_take_back(CUdevice device, size_t bytes) {
    /* The agent deals with its own failures. */
    if (own_holds || is_own_work(NULL) || !could_help(device, bytes) || !stop_holds())
        return false;
    /* The thread that submits cannot wait for the queue. */
    bool can_give_back =
        !(self.is_submitting && queue_is_pending(PEEK(last_use))) && begin_giving_back();
    if (can_give_back) {
        step_aside(APEX_GRAPHS, APEX_MEMORY_RETURNED, "");
        queue_wait(PEEK(last_use));
        give_back(true);
        context_use_end();
    }
    /* Release: the next hold sees that the feature is off. */
    __atomic_fetch_sub(&holds, TAKING_BACK, __ATOMIC_RELEASE);
    return can_give_back;
}
