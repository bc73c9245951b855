#include "calls/addresses.h"

#include <string.h>

#include "base/lock.h"
#include "state/blocks.h"
#include "state/driver.h"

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
void find_addresses(const struct entry *entry, word *args, union address_room *copy,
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

bool is_peer_copy(const struct entry *entry, const word *args, CUcontext peer) {
    word own_args[sizeof entry->function->addresses];
    memcpy(own_args, args, strlen(entry->function->addresses) * sizeof *args);
    union address_room copy;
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
