/* The device memory that a matrix call is given. Only `reorder` asks. */
#pragma once

#include "loader/entry.h"

enum { MAX_OPERANDS = 20 };

struct operands {
    word default_workspace; /* the handle's serial number, or 0 if it has been given another */
    size_t count;           /* 0 for a call that APEX does not know in full */
    struct operand {
        word address;
        unsigned use; /* bits of enum apex_use */
    } list[MAX_OPERANDS];
};

/* Hooks that keep the addresses, of which queueing needs only the alignment. */
handler operands_set_workspace, operands_set_attribute;
/* Needs the lock. */
struct operands operands_of(const struct entry *entry, const word *args);
