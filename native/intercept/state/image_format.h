/* The forms in which the driver takes a module: a cubin, a fatbin or PTX. It has accepted every
 * image that comes here, so they are well formed. */
#pragma once

#include "base/base.h"

struct image_bytes {
    const char *start;
    size_t size;
    bool is_runtimes; /* the CUDA runtime's, which stays where it is until it is unloaded */
};

struct fatbin_entry {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t size;
    uint32_t packed_size, unused[2], architecture;
    uint64_t name, flags;
};

enum { FATBIN_PTX = 1, FATBIN_CUBIN = 2, FATBIN_LZ4 = 0x2000, FATBIN_ZSTD = 0x8000 };

struct image_bytes image_in_memory(const char *image);
/* For the caller to free. Empty if the file cannot be read. */
struct image_bytes image_in_file(const char *path);
bool image_is_fatbin(struct image_bytes image);
/* The first entry for a NULL `previous`. Returns where the entry is, or NULL after the last. */
const char *fatbin_next(struct image_bytes fatbin, const char *previous,
                        struct fatbin_entry *entry);
