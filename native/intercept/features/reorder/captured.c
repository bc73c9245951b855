/* Launches are told apart by kernel and arguments, which a graph's copies keep too. Equal launches
 * share bounds that cover them all. */
#include "features/reorder/captured.h"

#include <string.h>

#include "base/map.h"
#include "calls/handlers.h"
#include "features/reorder/products.h"
#include "features/reorder/reorder.h"
#include "state/contexts.h"
#include "state/driver.h"

enum { MAX_LAUNCHES = 1 << 18, MAX_TENSORS = 256 };

struct captured {
    size_t count;
    struct pointer {
        word address;
        struct extent tensor;
    } pointers[];
};

static struct map launches;
static bool is_full; /* for good: a launch noted later might share its key with one that was not */

const struct captured *captured_with(const struct code *code, const word *packed) {
    return launches.count ? as_pointer(map_get(&launches, code_key(code, packed))) : NULL;
}

struct extent captured_tensor(const struct captured *captured, word address) {
    for (size_t i = 0; captured && i < captured->count; i++)
        if (captured->pointers[i].address == address)
            return captured->pointers[i].tensor;
    return (struct extent){0};
}

static void widen(struct captured *captured) {
    for (size_t i = 0; i < captured->count; i++) {
        struct extent *kept = &captured->pointers[i].tensor;
        struct extent now = buffer_at(TENSORS, captured->pointers[i].address, NOW);
        kept->start = smaller(kept->start, now.start);
        kept->end = kept->end && now.end ? larger(kept->end, now.end) : 0;
    }
}

static void note(const struct code *code, const word *packed) {
    static struct pointer pointers[MAX_TENSORS];
    word key = code_key(code, packed);
    struct captured *captured = as_pointer(map_get(&launches, key));
    if (captured)
        widen(captured);
    if (captured || is_full)
        return;
    size_t count = 0;
    for (size_t i = 0; i < code->packed_bytes / sizeof(word) && count < MAX_TENSORS; i++) {
        pointers[count] = (struct pointer){packed[i], buffer_at(TENSORS, packed[i], NOW)};
        count += pointers[count].tensor.end != 0;
    }
    captured = map_create_object(&launches, key, sizeof *captured + count * sizeof *pointers);
    is_full = !captured || launches.count == MAX_LAUNCHES;
    if (!captured)
        return;
    captured->count = count;
    memcpy(captured->pointers, pointers, count * sizeof *pointers);
}

static bool is_being_captured(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return driver.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS && status;
}

int captured_launch(struct entry *entry, word *args) {
    static word packed[MAX_PACKED_BYTES / sizeof(word)];
    int result = call_inner(APEX_REORDER, entry, args);
    if (likely(!is_capturing()) || result != CUDA_SUCCESS || !reorder_is_on())
        return result;
    struct launch launch = launch_read(entry, args);
    bool is_captured = is_being_captured(stream_named(entry, launch.config.hStream));
    spin_lock(&images_lock);
    const struct code *code = code_of(launch.function);
    bool is_kernel = code && !code->is_function;
    bool is_packed = code && code_pack(code, &launch, packed);
    if (is_packed && has_tensors())
        note(code, packed);
    if (is_packed && is_captured)
        product_note_launch(code, packed);
    spin_unlock(&images_lock);
    /* A graph names a captured CUkernel by its function in the context. */
    CUfunction function = NULL;
    if (is_kernel && !driver.cuKernelGetFunction(&function, (CUkernel)launch.function))
        images_note_look_up((word)function, (word)launch.function, true);
    return result;
}
