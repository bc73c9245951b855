#include "pool/screen.h"

#include <string.h>

#include "core/call.h"
#include "core/gate.h"
#include "core/lock.h"
#include "driver/contexts.h"
#include "driver/driver.h"
#include "driver/streams.h"
#include "pool/blocks.h"

/* Linux maps nothing this low. An address keeps its offset in the page, and so its alignment. */
enum { DECOY_PAGE = 4096 };
enum { MAX_NAMED = 4 };

struct named {
    CUdeviceptr *addresses[MAX_NAMED];
    size_t count;
    bool has_others; /* that APEX does not look at, and that may be any context's */
};

static void name(struct named *named, CUdeviceptr *address) {
    if (named->count < MAX_NAMED)
        named->addresses[named->count++] = address;
}

#define NAME_BOTH_ENDS(named, copy, argument)                                                      \
    do {                                                                                           \
        (copy) = *(const __typeof__(copy) *)as_pointer(argument);                                  \
        (argument) = (word) & (copy);                                                              \
        if ((copy).srcMemoryType != CU_MEMORYTYPE_HOST)                                            \
            name(named, &(copy).srcDevice);                                                        \
        if ((copy).dstMemoryType != CU_MEMORYTYPE_HOST)                                            \
            name(named, &(copy).dstDevice);                                                        \
    } while (0)

/* generate_entries.py explains the letters. */
static void find_addresses(const struct entry *entry, word *args, union screened_copy *copy,
                           struct named *named) {
    for (const char *letter = entry->function->addresses; *letter; letter++, args++) {
        if (*letter == 'p')
            name(named, (CUdeviceptr *)args);
        else if (*letter == '2' && *args)
            NAME_BOTH_ENDS(named, copy->flat, *args);
        else if (*letter == '3' && *args)
            NAME_BOTH_ENDS(named, copy->deep, *args);
        else if (*letter == '?')
            named->has_others = true;
    }
}

static bool identifies_memory(CUpointer_attribute attribute) {
    return attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID ||
           attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS ||
           attribute == CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID;
}

static bool exposes(const struct entry *entry, const word *args) {
    const CUpointer_attribute *attributes = as_pointer(args[1]);
    switch (entry->function->signature[0]) {
    case 'x':
        return true;
    case 'a':
        return identifies_memory((CUpointer_attribute)args[1]);
    case 'A':
        for (unsigned i = 0; attributes && i < (unsigned)args[0]; i++)
            if (identifies_memory(attributes[i]))
                return true;
        return false;
    default:
        return false;
    }
}

/* A free waits only for its own context, so it must not miss a copy that another one runs. */
static bool may_cross_contexts(const struct entry *entry) {
    return contexts_are_several() && entry->kind != CLASS_pointer_query &&
           !has_stepped_aside(APEX_POOL);
}

static CUcontext context_of_call(const struct entry *entry, const word *args) {
    CUstream stream = stream_of(entry, args);
    CUcontext context = NULL;
    if (!stream || stream == CU_STREAM_PER_THREAD)
        return current_context();
    driver.cuStreamGetCtx(stream, &context);
    return context;
}

void screen_arguments(const struct entry *entry, word *args, union screened_copy *copy) {
    bool is_exposing = exposes(entry, args), may_cross = may_cross_contexts(entry);
    if (likely(!blocks_hidden() && !is_exposing && !may_cross))
        return;
    struct named named = {0};
    find_addresses(entry, args, copy, &named);
    if (named.has_others && contexts_are_several() && !has_stepped_aside(APEX_POOL))
        step_aside(APEX_POOL, APEX_SHARED_MEMORY, entry->function->name);
    CUcontext context = may_cross ? context_of_call(entry, args) : NULL;
    struct block *blocks[MAX_NAMED];
    lock();
    for (size_t i = 0; i < named.count; i++) {
        blocks[i] = block_containing(*named.addresses[i]);
        is_exposing |= may_cross && blocks[i] && blocks[i]->context != context;
    }
    for (size_t i = 0; i < named.count; i++) {
        if (blocks[i] && blocks[i]->state != BLOCK_LIVE)
            *named.addresses[i] = DECOY_PAGE + *named.addresses[i] % DECOY_PAGE;
        else if (blocks[i])
            blocks[i]->is_exposed |= is_exposing;
    }
    unlock();
}

bool screen_finds_peer_copy(const struct entry *entry, const word *args, CUcontext peer) {
    word own_args[sizeof entry->function->addresses];
    memcpy(own_args, args, strlen(entry->function->addresses) * sizeof *args);
    union screened_copy copy;
    struct named named = {0};
    find_addresses(entry, own_args, &copy, &named);
    CUcontext context = current_context();
    size_t ends = 0, foreign_ends = 0;
    lock();
    for (size_t i = 0; i < named.count; i++) {
        const struct block *block = block_containing(*named.addresses[i]);
        ends += block != NULL;
        foreign_ends += block && block->context != context && (!peer || block->context == peer);
    }
    unlock();
    return named.has_others || (ends > 1 && foreign_ends);
}

int on_pointer_query(struct entry *entry, word *args) { return on_read(entry, args); }
