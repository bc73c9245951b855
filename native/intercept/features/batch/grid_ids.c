#include "features/batch/grid_ids.h"

#include <stdlib.h>
#include <string.h>

#include "record/messages.h"
#include "state/driver.h"

enum { MAX_COPIED_BYTES = 16 << 20, EVERY_ARCHITECTURE = 0 };

struct grid_id_check {
    struct note note;
    enum { GRID_ID_MAY_BE_READ, GRID_ID_IS_UNUSED, GRID_ID_CODE_IS_PACKED } outcome;
    /* Only the control plane can unpack these entries of a fatbin. */
    const char *packed;
    size_t packed_bytes;
    void *owned;
    struct question question;
};

static size_t copied_bytes;

/* The one that all of the process's GPUs have. */
static unsigned common_architecture(void) {
    int count = 0;
    driver.cuDeviceGetCount(&count);
    unsigned first = driver_architecture(0);
    for (CUdevice device = 1; device < count; device++)
        if (driver_architecture(device) != first)
            return EVERY_ARCHITECTURE;
    return first;
}

static bool is_cubin_for(const struct fatbin_entry *entry, unsigned architecture) {
    return entry->kind == FATBIN_CUBIN && entry->architecture / 10 == architecture / 10 &&
           entry->architecture <= architecture;
}

static void keep_packed(struct grid_id_check *check, bool stays_in_place) {
    bool fits = check->packed_bytes <= APEX_MAX_IMAGE_BYTES;
    if (!stays_in_place && PEEK(copied_bytes) + check->packed_bytes <= MAX_COPIED_BYTES)
        check->owned = malloc(check->packed_bytes);
    if (check->owned) {
        check->packed = memcpy(check->owned, check->packed, check->packed_bytes);
        ADD(copied_bytes, check->packed_bytes);
    }
    check->outcome =
        check->owned || (fits && stays_in_place) ? GRID_ID_CODE_IS_PACKED : GRID_ID_MAY_BE_READ;
}

/* Looks at every entry that the driver could choose. */
static struct grid_id_check check_fatbin(struct image_bytes fatbin) {
    unsigned architecture =
        driver_ignores_machine_code() ? EVERY_ARCHITECTURE : common_architecture();
    struct fatbin_entry entry;
    bool has_cubin = false;
    for (const char *at = NULL; (at = fatbin_next(fatbin, at, &entry));)
        has_cubin |= is_cubin_for(&entry, architecture);
    struct grid_id_check check = {.outcome = GRID_ID_MAY_BE_READ};
    for (const char *at = NULL; (at = fatbin_next(fatbin, at, &entry));) {
        if (architecture != EVERY_ARCHITECTURE &&
            (has_cubin ? !is_cubin_for(&entry, architecture) : entry.kind == FATBIN_CUBIN))
            continue;
        const char *code = at + entry.header_size;
        if (entry.flags & (FATBIN_LZ4 | FATBIN_ZSTD)) {
            check.packed = check.packed ? check.packed : at;
            check.packed_bytes = (size_t)(code + entry.size - check.packed);
        } else if (apex_may_read_grid_id(code, entry.size)) {
            return (struct grid_id_check){.outcome = GRID_ID_MAY_BE_READ};
        }
        check.outcome = GRID_ID_IS_UNUSED;
    }
    if (check.packed)
        keep_packed(&check, fatbin.is_runtimes);
    return check;
}

static void drop_packed(struct grid_id_check *check) {
    if (check->owned)
        ADD(copied_bytes, -check->packed_bytes);
    free(check->owned);
    check->packed = check->owned = NULL;
}

static void destroy(struct note *note) {
    drop_packed((struct grid_id_check *)note);
    free(note);
}

struct note *grid_id_check_begin(struct image_bytes image) {
    struct grid_id_check *check = calloc(1, sizeof *check);
    if (!check)
        return NULL;
    if (image_is_fatbin(image))
        *check = check_fatbin(image);
    else if (image.size && !apex_may_read_grid_id(image.start, image.size))
        check->outcome = GRID_ID_IS_UNUSED;
    check->note.destroy = destroy;
    return &check->note;
}

static void ask(struct grid_id_check *check) {
    check->question = message_send((struct apex_message){.kind = APEX_MESSAGE_PACKED_CODE},
                                   &(struct iovec){(void *)check->packed, check->packed_bytes}, 1);
    if (!check->question.number)
        check->outcome = GRID_ID_MAY_BE_READ;
    drop_packed(check);
}

static void take_answer(struct grid_id_check *check) {
    size_t bytes = 0;
    struct apex_code_check *answer = message_answer(&check->question, sizeof *answer, &bytes);
    if (answer)
        check->outcome = answer->may_read_grid_id ? GRID_ID_MAY_BE_READ : GRID_ID_IS_UNUSED;
    free(answer);
}

static enum apex_reason advance(struct grid_id_check *check) {
    if (check->outcome == GRID_ID_CODE_IS_PACKED && check->question.number)
        take_answer(check);
    else if (check->outcome == GRID_ID_CODE_IS_PACKED && messages_have_reader())
        ask(check);
    if (check->outcome == GRID_ID_CODE_IS_PACKED)
        return check->question.number ? APEX_ANALYSING : APEX_NO_SCHEDULER;
    return check->outcome == GRID_ID_IS_UNUSED ? APEX_ACTIVE : APEX_GRID_ID;
}

enum apex_reason grid_id_check_advance(void *kernel) {
    spin_lock(&images_lock);
    const struct origin *origin = origin_of_kernel(kernel);
    struct note *note = origin && origin->image ? origin->image->notes[APEX_BATCH] : NULL;
    enum apex_reason reason = note ? advance((struct grid_id_check *)note) : APEX_GRID_ID;
    spin_unlock(&images_lock);
    return reason;
}
