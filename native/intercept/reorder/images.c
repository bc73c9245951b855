#include "reorder/images.h"

#include <elf.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "core/map.h"
#include "driver/driver.h"
#include "loader/object.h"
#include "reorder/codes.h"
#include "reorder/mail.h"
#include "reorder/reorder.h"

enum { MAX_COPIED_BYTES = 512 << 20 };
static const uint32_t FATBIN_MAGIC = 0xba55ed50, WRAPPER_MAGIC = 0x466243b1;

struct image {
    const void *bytes;
    void *copy; /* unless the bytes are a constant of a loaded object */
    size_t size;
    uint64_t head_checksum; /* tells if that object has since made way for another */
    uint32_t letter;
};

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

struct spinlock images_lock;
static struct map origins;
static size_t copied_bytes;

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

/* The driver has accepted it, so it is well formed. */
static size_t size_of(const char *bytes) {
    if (begins_with(bytes, ELFMAG))
        return elf_size(bytes);
    if (!begins_with(bytes, &FATBIN_MAGIC))
        return strlen(bytes);
    struct fatbin_header header;
    memcpy(&header, bytes, sizeof header);
    return header.header_size + header.size;
}

static bool is_constant(const void *bytes) {
    struct object object;
    return object_at(bytes, &object) && !(object_segment_at(&object, bytes)->p_flags & PF_W);
}

static void *room_for_copy(size_t size) {
    bool fits = size && size <= APEX_MAX_IMAGE_BYTES && PEEK(copied_bytes) < MAX_COPIED_BYTES;
    void *copy = fits ? malloc(size) : NULL;
    if (copy)
        ADD(copied_bytes, size);
    return copy;
}

static void drop_copy(struct image *image) {
    if (image->copy)
        ADD(copied_bytes, -image->size);
    free(image->copy);
    image->bytes = image->copy = NULL;
}

static void keep_memory(struct image *image, const char *bytes) {
    if (begins_with(bytes, &WRAPPER_MAGIC))
        bytes = ((const struct wrapper *)bytes)->fatbin;
    image->size = bytes ? size_of(bytes) : 0;
    if (image->size && image->size <= APEX_MAX_IMAGE_BYTES && is_constant(bytes)) {
        image->bytes = bytes;
        return;
    }
    image->copy = room_for_copy(image->size);
    if (bytes && image->copy)
        image->bytes = memcpy(image->copy, bytes, image->size);
}

static void keep_file(struct image *image, const char *path) {
    struct stat status;
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "rce") : NULL;
    if (!file)
        return;
    image->size = (size_t)status.st_size;
    image->bytes = image->copy = room_for_copy(image->size);
    if (image->copy && fread(image->copy, image->size, 1, file) != 1)
        drop_copy(image);
    (void)fclose(file);
}

static void free_origin(struct origin *origin) {
    code_free(origin->code);
    if (origin->owns_image) {
        drop_copy(origin->image);
        free(origin->image);
    }
    free(origin);
}

static bool free_if_from(word value, void *image) {
    struct origin *origin = as_pointer(value);
    bool is_from = origin->image == image;
    if (is_from)
        free_origin(origin);
    return is_from;
}

/* With all that came from it. */
static void forget(word handle) {
    struct origin *origin = as_pointer(map_remove(&origins, handle));
    if (origin && origin->owns_image)
        map_remove_if(&origins, free_if_from, origin->image);
    if (origin)
        free_origin(origin);
}

static struct origin *remember(word handle, struct origin known) {
    forget(handle);
    struct origin *origin = map_create_object(&origins, handle, sizeof *origin);
    if (origin)
        *origin = known;
    return origin;
}

static void derive(word handle, word parent, bool ends_with_context) {
    const struct origin *from = as_pointer(map_get(&origins, parent));
    const struct origin *known = as_pointer(map_get(&origins, handle));
    struct image *image = from ? from->image : NULL;
    if (!known || known->image != image)
        remember(handle, (struct origin){.image = image, .ends_with_context = ends_with_context});
}

static bool has_name(const struct entry *entry, const char *name) {
    return strcmp(entry->function->name, name) == 0;
}

int image_load(struct entry *entry, word *args) {
    int result = handle_by_class(entry, args), saved_errno = errno;
    /* These make the driver run other code than the image's own. */
    bool is_recompiled = getenv("CUDA_FORCE_PTX_JIT") || getenv("CUDA_FORCE_JIT");
    struct image *image =
        result || is_recompiled || !reorder_is_on() ? NULL : calloc(1, sizeof *image);
    if (!image)
        return result;
    if (has_name(entry, "cuModuleLoad") || has_name(entry, "cuLibraryLoadFromFile"))
        keep_file(image, as_pointer(args[1]));
    else
        keep_memory(image, as_pointer(args[1]));
    if (image->bytes)
        image->head_checksum =
            apex_checksum(0, image->bytes, smaller(image->size, APEX_IMAGE_HEAD_BYTES));
    struct origin origin = {.image = image,
                            .owns_image = true,
                            .ends_with_context = strstr(entry->function->name, "Module")};
    spin_lock(&images_lock);
    if (!remember(*(word *)as_pointer(args[0]), origin)) {
        drop_copy(image);
        free(image);
    }
    spin_unlock(&images_lock);
    errno = saved_errno;
    return result;
}

/* Forgets first, as another thread may be given the same handle the moment that it is free. */
int image_unload(struct entry *entry, word *args) {
    spin_lock(&images_lock);
    forget(args[0]);
    spin_unlock(&images_lock);
    return handle_by_class(entry, args);
}

int image_look_up(struct entry *entry, word *args) {
    int result = handle_by_class(entry, args);
    if (result != CUDA_SUCCESS || !reorder_is_on())
        return result;
    spin_lock(&images_lock);
    derive(*(word *)as_pointer(args[0]), args[1], !has_name(entry, "cuLibraryGetKernel"));
    spin_unlock(&images_lock);
    return result;
}

void images_note_function_of(CUkernel kernel) {
    CUfunction function = NULL;
    if (driver.cuKernelGetFunction(&function, kernel) != CUDA_SUCCESS)
        return;
    spin_lock(&images_lock);
    derive((word)function, (word)kernel, true);
    spin_unlock(&images_lock);
}

static bool free_if_in_context(word value, void *unused) {
    (void)unused;
    struct origin *origin = as_pointer(value);
    return origin->ends_with_context && free_if_from(value, origin->image);
}

void images_forget_contexts(void) {
    spin_lock(&images_lock);
    map_remove_if(&origins, free_if_in_context, NULL);
    spin_unlock(&images_lock);
}

struct origin *origin_of_kernel(void *handle) {
    struct origin *origin = map_object(&origins, handle);
    if (origin)
        return origin;
    CUmodule module = NULL;
    driver.cuFuncGetModule(&module, handle);
    derive((word)handle, (word)module, true);
    return map_object(&origins, handle);
}

uint32_t image_letter(struct image *image) {
    if (image->bytes) {
        struct apex_letter letter = {.kind = APEX_LETTER_IMAGE, .detail = image->head_checksum};
        image->letter =
            mail_send(letter, &(struct iovec){(void *)image->bytes, image->size}, 1).number;
        drop_copy(image);
    }
    return image->letter;
}
