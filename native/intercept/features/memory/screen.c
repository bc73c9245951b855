#include "features/memory/screen.h"

#include "base/lock.h"
#include "calls/addresses.h"
#include "calls/handlers.h"
#include "record/status.h"
#include "state/blocks.h"
#include "state/contexts.h"
#include "state/driver.h"
#include "state/streams.h"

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

static void screen_arguments(const struct entry *entry, word *args, union address_room *copy) {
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
        block_hide_address(named.addresses[i]);
        if (blocks[i] && blocks[i]->state == BLOCK_LIVE)
            blocks[i]->is_exposed |= is_exposing;
    }
    unlock();
}

int screen_call(struct entry *entry, word *args) {
    union address_room room;
    screen_arguments(entry, args, &room);
    return call_inner(APEX_POOL, entry, args);
}
