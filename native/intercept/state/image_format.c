#include "state/image_format.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const uint32_t FATBIN_MAGIC = 0xba55ed50, WRAPPER_MAGIC = 0x466243b1;

struct fatbin_header {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
};

/* What the CUDA runtime passes in place of a fatbin. */
struct wrapper {
    uint32_t magic, version;
    const char *fatbin;
};

static bool begins_with(const char *bytes, const void *magic) {
    return strncmp(bytes, magic, sizeof(uint32_t)) == 0;
}

static size_t elf_size(const char *bytes) {
    Elf64_Ehdr header;
    memcpy(&header, bytes, sizeof header);
    if (header.e_ident[EI_CLASS] != ELFCLASS64)
        return 0;
    size_t size = larger(header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr),
                         header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr));
    for (size_t i = 0; i < header.e_shnum; i++) {
        Elf64_Shdr section;
        memcpy(&section, bytes + header.e_shoff + i * sizeof section, sizeof section);
        /* Other types include shared memory, whose size is not of bytes in the image. */
        if (section.sh_type == SHT_PROGBITS)
            size = larger(size, section.sh_offset + section.sh_size);
    }
    return size;
}

static struct fatbin_header header_of(const char *fatbin) {
    struct fatbin_header header;
    memcpy(&header, fatbin, sizeof header);
    return header;
}

static size_t size_of(const char *bytes) {
    if (begins_with(bytes, ELFMAG))
        return elf_size(bytes);
    if (begins_with(bytes, &FATBIN_MAGIC))
        return header_of(bytes).header_size + header_of(bytes).size;
    return strlen(bytes);
}

struct image_bytes image_in_memory(const char *image) {
    bool is_wrapped = begins_with(image, &WRAPPER_MAGIC);
    if (is_wrapped)
        image = ((const struct wrapper *)image)->fatbin;
    return (struct image_bytes){image, image ? size_of(image) : 0, is_wrapped};
}

struct image_bytes image_in_file(const char *path) {
    struct stat status;
    bool fits = stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size &&
                status.st_size <= APEX_MAX_IMAGE_BYTES;
    FILE *file = fits ? fopen(path, "rce") : NULL;
    if (!file)
        return (struct image_bytes){0};
    size_t size = (size_t)status.st_size;
    char *bytes = malloc(size);
    size = bytes && fread(bytes, size, 1, file) == 1 ? size : 0;
    (void)fclose(file);
    return (struct image_bytes){.start = bytes, .size = size};
}

bool image_is_fatbin(struct image_bytes image) {
    return image.size >= sizeof(struct fatbin_header) && begins_with(image.start, &FATBIN_MAGIC);
}

const char *fatbin_next(struct image_bytes fatbin, const char *previous,
                        struct fatbin_entry *entry) {
    size_t offset = previous ? (size_t)(previous - fatbin.start) + entry->header_size + entry->size
                             : header_of(fatbin.start).header_size;
    size_t left = excess(fatbin.size, offset);
    if (left < sizeof *entry)
        return NULL;
    memcpy(entry, fatbin.start + offset, sizeof *entry);
    bool fits = entry->header_size >= sizeof *entry && entry->header_size <= left &&
                entry->size <= left - entry->header_size;
    return fits ? fatbin.start + offset : NULL;
}
