#include "state/contexts.h"

#include "base/lock.h"
#include "base/time.h"

/* A use may be waiting for a kernel that waits for the caller. By then it is inside the driver. */
enum { USE_PATIENCE_MICROSECONDS = 1000000 };

static uint64_t generation OWN_LINE = 1;
static unsigned contexts_made;
static uint64_t devices_with_context;
static bool have_peers;
static unsigned captures, uses, pauses;
static uint64_t capture_changes;

bool contexts_are_several(void) { return PEEK(contexts_made) > 1; }

bool contexts_share_a_device(void) {
    return PEEK(contexts_made) > (unsigned)__builtin_popcountll(PEEK(devices_with_context));
}

bool contexts_have_peers(void) { return PEEK(have_peers); }
void contexts_note_peers(void) { POKE(have_peers, true); }

void contexts_note_new(CUdevice device) {
    ADD(contexts_made, 1);
    __atomic_fetch_or(&devices_with_context, (uint64_t)1 << device % 64, __ATOMIC_RELAXED);
}

uint64_t contexts_generation(void) { return PEEK(generation); }

void contexts_outdate(void) { POKE(generation, generation + 1); }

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

void captures_count(int change) {
    POKE(captures, captures + (unsigned)change);
    capture_changes++;
}

bool is_capturing(void) { return PEEK(captures); }
uint64_t captures_generation(void) { return capture_changes; }

bool contexts_are_usable(void) { return !pauses && !is_capturing(); }

bool context_use_begin(void) {
    if (!contexts_are_usable())
        return false;
    ADD(uses, 1);
    return true;
}

/* Release: whoever waited for this use comes after its driver calls. */
void context_use_end(void) { __atomic_fetch_sub(&uses, 1, __ATOMIC_RELEASE); }

void contexts_await_uses(void) {
    uint64_t deadline = ticks_now() + ticks_in_microseconds(USE_PATIENCE_MICROSECONDS);
    for (unsigned rounds = 0; __atomic_load_n(&uses, __ATOMIC_ACQUIRE) && ticks_now() < deadline;)
        back_off(&rounds);
}

void contexts_pause_uses(void) {
    lock();
    pauses++;
    unlock();
    contexts_await_uses();
}

void contexts_resume_uses(void) {
    lock();
    pauses--;
    unlock();
}
