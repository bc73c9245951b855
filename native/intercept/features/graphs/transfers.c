#include "features/graphs/transfers.h"

#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "state/driver.h"

static void set(uint64_t what[4], word first, word second, word third, word fourth) {
    memcpy(what, (word[]){first, second, third, fourth}, 4 * sizeof *what);
}

static bool is_on_device(CUmemorytype type, word address) {
    return (type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED) &&
           memory_at(address) == PLAIN_DEVICE_MEMORY;
}

#define STAYS_ON_DEVICE(copy)                                                                      \
    (is_on_device((copy)->srcMemoryType, (copy)->srcDevice) &&                                     \
     is_on_device((copy)->dstMemoryType, (copy)->dstDevice))

/* generate_entries.py explains the letters. */
bool describe_copy(const struct entry *entry, const word *args, uint64_t what[4]) {
    const char *letters = entry->function->addresses;
    if (strcmp(letters, "pp") == 0) {
        set(what, args[2], 0, 0, 0);
        return is_on_device(CU_MEMORYTYPE_UNIFIED, args[0]) &&
               is_on_device(CU_MEMORYTYPE_UNIFIED, args[1]);
    }
    if (*letters == '2' && args[0]) {
        const CUDA_MEMCPY2D *copy = as_pointer(args[0]);
        set(what, copy->WidthInBytes, copy->Height, copy->srcPitch, copy->dstPitch);
        return STAYS_ON_DEVICE(copy);
    }
    if (*letters == '3' && args[0]) {
        const CUDA_MEMCPY3D *copy = as_pointer(args[0]);
        set(what, copy->WidthInBytes, hash_add(hash_add(0, copy->Height), copy->Depth),
            hash_add(hash_add(0, copy->srcPitch), copy->srcHeight),
            hash_add(hash_add(0, copy->dstPitch), copy->dstHeight));
        return STAYS_ON_DEVICE(copy);
    }
    return false;
}

/* cuMemsetD16(address, value, count), or cuMemsetD2D16(address, pitch, value, width, height). */
bool describe_fill(const struct entry *entry, const word *args, uint64_t what[4]) {
    const char *name = entry->function->name;
    bool has_rows = strstr(name, "D2D");
    word bits = strtoul(strrchr(name, 'D') + 1, NULL, 10);
    word value = bits << 32 | (args[1 + has_rows] & ((UINT64_C(1) << bits) - 1));
    set(what, args[2 + has_rows], value, has_rows ? args[4] : 0, has_rows ? args[1] : 0);
    return is_on_device(CU_MEMORYTYPE_UNIFIED, args[0]);
}
