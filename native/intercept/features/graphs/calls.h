#pragma once

#include "base/hooks.h"

handler *graphs_wrap(const struct function *function);
