#include "features/memory/spill.h"

#include <execinfo.h>
#include <string.h>

#include "base/lock.h"
#include "base/options.h"
#include "base/system.h"
#include "queue/exhaustion.h"
#include "state/blocks.h"
#include "state/driver.h"

/* Pinned memory cannot be paged out, so most of the host's is left alone. */
enum { SHARE_OF_LIMIT = 4, SHARE_OF_AVAILABLE = 2 };
/* Loading a kernel or starting a library takes device memory that cannot be spilled. */
enum { HEADROOM_BYTES = 256 << 20, HEADROOM_SHARE = 32, SMALL_BYTES = 1 << 20 };
enum { MAX_FRAMES = 24 };

static uint64_t unsettled_bytes;
static __thread struct {
    size_t bytes;
    unsigned count;
} refused;

static uint64_t chosen_cap, chosen_refusals;

void spill_read_settings(void) {
    chosen_cap = setting_number("APEX_SPILL_MB", 20);
    chosen_refusals = setting_number("APEX_SPILL_REFUSALS", 0);
}

/* Needs the lock. */
static bool fits_in(struct memory host, size_t bytes) {
    uint64_t cap = chosen_cap != NOT_SET ? chosen_cap : host.limit / SHARE_OF_LIMIT;
    return bytes <= excess(cap, blocks_bytes_in(MEMORY_SPILLED) + unsettled_bytes) &&
           bytes <= host.available / SHARE_OF_AVAILABLE;
}

static bool has_room(size_t bytes) {
    struct memory host = system_memory();
    lock();
    bool fits = fits_in(host, bytes);
    unlock();
    return fits;
}

void spill_settle(size_t bytes) {
    lock();
    unsettled_bytes -= bytes;
    unlock();
}

static bool takes_headroom(size_t bytes) {
    size_t free_bytes = 0, total = 0;
    return driver.cuMemGetInfo_v2(&free_bytes, &total) == CUDA_SUCCESS &&
           bytes > excess(free_bytes, smaller(HEADROOM_BYTES, total / HEADROOM_SHARE));
}

bool spill_decide_early(size_t bytes) {
    return bytes > SMALL_BYTES && takes_headroom(bytes) && has_room(bytes) &&
           (!exhaustion_relieve() || takes_headroom(bytes));
}

/* These allocators answer an out-of-memory error by emptying their cache and asking again. */
static bool caller_retries(void) {
    static const char *const allocators[] = {"/libc10_cuda.so", "/cupy/cuda/memory."};
    void *frames[MAX_FRAMES];
    for (int i = 0, count = backtrace(frames, MAX_FRAMES); i < count; i++) {
        struct object object;
        for (size_t k = 0; k < COUNT_OF(allocators) && object_at(frames[i], &object); k++)
            if (strstr(object.path, allocators[k]))
                return true;
    }
    return false;
}

bool spill_count_refusal(size_t bytes) {
    refused.count = refused.bytes == bytes ? refused.count + 1 : 1;
    refused.bytes = bytes;
    return refused.count <= (chosen_refusals != NOT_SET ? chosen_refusals : caller_retries());
}

void spill_forget_refusals(void) { refused.bytes = 0; }

CUdeviceptr spill_allocate(size_t bytes) {
    struct memory host = system_memory();
    lock();
    bool fits = fits_in(host, bytes);
    unsettled_bytes += fits ? bytes : 0;
    unlock();
    if (!fits)
        return 0;
    void *memory = NULL;
    CUdeviceptr address = 0;
    if (!driver.cuMemHostAlloc(&memory, bytes,
                               CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_PORTABLE)) {
        /* One address must serve both sides, as the program knows only one. */
        if (!driver.cuMemHostGetDevicePointer_v2(&address, memory, 0) && address == (word)memory)
            return address;
        driver.cuMemFreeHost(memory);
        step_aside(APEX_SPILL, APEX_UNSUPPORTED, "");
    }
    spill_settle(bytes);
    return 0;
}
