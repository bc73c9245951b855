/* Chooses the folder that holds all that depends on the processor's calling convention. */
#pragma once

#if defined(__x86_64__)
#include "loader/x86_64/abi.h"
#define PROCESSOR_ROUTES "loader/x86_64/routes.inc"
#elif defined(__aarch64__)
#include "loader/aarch64/abi.h"
#define PROCESSOR_ROUTES "loader/aarch64/routes.inc"
#else
#error "the shim has stubs for x86-64 and aarch64 only"
#endif
