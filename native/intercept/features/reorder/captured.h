/* The tensors that a captured launch was given. They are freed, and their memory is cut up anew,
 * long before the graph runs. */
#pragma once

#include "features/reorder/buffers.h"
#include "features/reorder/codes.h"

struct captured;

handler captured_launch;

/* These need `images_lock`. */

/* NULL if no launch with these arguments was captured. */
const struct captured *captured_with(const struct code *code, const word *packed);
struct extent captured_tensor(const struct captured *captured, word address);
