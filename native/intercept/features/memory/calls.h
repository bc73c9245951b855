#pragma once

#include "loader/entry.h"

handler *memory_wrap(const struct function *function);
