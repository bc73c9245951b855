#include "features/reorder/codes.h"

#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "features/reorder/image_copies.h"
#include "record/trace.h"
#include "state/driver.h"

static void destroy(struct note *note) {
    struct code *code = (struct code *)note;
    free(code->footprint);
    free(code->name);
    free(code);
}

static struct code *learn(void *handle) {
    struct parameter_place places[MAX_PARAMETERS];
    bool is_function;
    const char *name = kernel_name(handle, &is_function);
    int count = name ? kernel_places(handle, places, &is_function) : -1;
    struct code *code = count < 0 ? NULL : calloc(1, sizeof *code + (size_t)count * sizeof *places);
    if (!code)
        return NULL;
    code->note.destroy = destroy;
    code->name = strdup(name);
    code->is_function = is_function;
    code->parameter_count = (uint32_t)count;
    for (int i = 0; i < count; i++) {
        code->places[i] = places[i];
        code->packed_bytes = (uint32_t)larger(
            code->packed_bytes, round_up((size_t)places[i].offset + places[i].size, sizeof(word)));
    }
    if (!code->name || code->packed_bytes > MAX_PACKED_BYTES) {
        destroy(&code->note);
        return NULL;
    }
    lock();
    code->subject = trace_name(name);
    unlock();
    return code;
}

static struct code *code_in(struct origin *origin, void *handle) {
    if (!origin || origin->image == origin)
        return NULL;
    if (!origin->notes[APEX_REORDER])
        origin->notes[APEX_REORDER] = (struct note *)learn(handle);
    return (struct code *)origin->notes[APEX_REORDER];
}

struct code *code_of(void *handle) { return code_in(origin_of_kernel(handle), handle); }

static void ask(struct code *code, struct origin *image) {
    struct apex_message message = {.kind = APEX_MESSAGE_KERNEL,
                                   .about = image_copy_message(image),
                                   .detail = driver_architecture(current_device())};
    if (message.about)
        code->question = message_send(message, &(struct iovec){code->name, strlen(code->name)}, 1);
    code->stage = code->question.number ? CODE_ASKED : CODE_KNOWN;
    code->barrier = APEX_BARRIER_NO_CODE;
}

static void take_answer(struct code *code) {
    size_t bytes = 0;
    code->footprint = message_answer(&code->question, sizeof *code->footprint, &bytes);
    if (!code->footprint)
        return;
    const struct apex_footprint_word *words = (void *)(code->footprint + 1);
    code->word_count = (bytes - sizeof *code->footprint) / sizeof *words;
    bool is_usable = !code->footprint->is_barrier;
    for (size_t i = 0; i < code->word_count; i++)
        is_usable &= words[i].offset % sizeof(word) == 0 && words[i].offset < code->packed_bytes;
    code->barrier = is_usable ? APEX_BARRIER_NONE : APEX_BARRIER_BY_ANALYSIS;
    code->stage = CODE_KNOWN;
}

struct code *code_advance_analysis(void *handle) {
    struct origin *origin = origin_of_kernel(handle);
    struct code *code = code_in(origin, handle);
    if (code && code->stage == CODE_UNASKED && messages_have_reader())
        ask(code, origin->image);
    else if (code && code->stage == CODE_ASKED)
        take_answer(code);
    return code;
}

bool code_pack(const struct code *code, const struct launch *launch, word *packed) {
    size_t size = 0;
    const char *buffer = launch->extra ? launch_packed_buffer(launch->extra, &size) : NULL;
    memset(packed, 0, code->packed_bytes);
    for (uint32_t i = 0; i < code->parameter_count; i++) {
        struct parameter_place place = code->places[i];
        const void *value = launch->parameters ? launch->parameters[i] : NULL;
        if (!value && buffer && place.offset + place.size <= size)
            value = buffer + place.offset;
        if (!value)
            return false;
        memcpy((char *)packed + place.offset, value, place.size);
    }
    return true;
}

word code_key(const struct code *code, const word *packed) {
    return hash_bytes(hash_bytes(0, code->name, strlen(code->name)), packed, code->packed_bytes);
}
