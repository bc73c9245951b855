/* `l2`: keeps a small buffer that most launches use in the L2 cache, while that measures faster. */
#pragma once

#include "loader/entry.h"

handler *l2_wrap(const struct function *function);
