/* PyTorch tells its profiler of every tensor that comes or goes, with its allocator's totals. */
#include "base/hooks.h"
#include "loader/binding.h"
#include "record/segment.h"

/* c10::Device, passed in one register. */
struct torch_device {
    int8_t type, index;
};
enum { TORCH_CUDA = 1 };

typedef void report(void *tensor, int64_t change, size_t allocated, size_t reserved,
                    struct torch_device device);

static struct {
    uint64_t allocated, reserved;
} totals[APEX_MAX_DEVICES];
static unsigned devices_seen;

static void note_totals(unsigned device, size_t allocated, size_t reserved) {
    /* PyTorch holds a lock for each device here. A sum that races is right again at the next. */
    POKE(totals[device].allocated, allocated);
    POKE(totals[device].reserved, reserved);
    if (unlikely(!(PEEK(devices_seen) >> device & 1)))
        __atomic_fetch_or(&devices_seen, 1U << device, __ATOMIC_RELAXED);
    for (unsigned others = PEEK(devices_seen) & ~(1U << device); others; others &= others - 1) {
        allocated += PEEK(totals[__builtin_ctz(others)].allocated);
        reserved += PEEK(totals[__builtin_ctz(others)].reserved);
    }
    struct apex_counters *counters = &segment->counters;
    POKE(counters->tensor_bytes, allocated);
    POKE(counters->tensor_reserved_bytes, reserved);
    if (allocated > PEEK(counters->peak_tensor_bytes))
        POKE(counters->peak_tensor_bytes, allocated);
}

USED_BY_STUBS void tensors_report(void *tensor, int64_t change, size_t allocated, size_t reserved,
                                  struct torch_device device) {
    if (device.type == TORCH_CUDA && (uint8_t)device.index < APEX_MAX_DEVICES)
        note_totals((uint8_t)device.index, allocated, reserved);
    if (device.type == TORCH_CUDA)
        features_tensor_changed((word)tensor, change);
    report *next = (report *)binding_for_call(BINDING_TORCH_REPORT).address;
    if (next)
        next(tensor, change, allocated, reserved, device);
}
