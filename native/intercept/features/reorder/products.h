/* What a kernel touches that was captured inside a matrix call: all that the call was given. */
#pragma once

#include "features/reorder/codes.h"
#include "hazards.h"

enum { MAX_PRODUCT_SPANS = 32 };

struct product {
    size_t count; /* 0 if it is not known */
    struct apex_span spans[MAX_PRODUCT_SPANS];
};

handler product_call;

/* These need `images_lock`. */

/* For every captured launch, a matrix call's or not. */
void product_note_launch(const struct code *code, const word *packed);
/* NULL unless every captured launch with these arguments was made by a known call. */
const struct product *product_with(const struct code *code, const word *packed);
