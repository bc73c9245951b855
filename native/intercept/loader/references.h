/* The loader binds every reference with the right name to APEX's stub. Two kinds are bound back:
 * a weak one to a function that nothing else defines, and one to a variable, as libraries that load
 * the driver themselves often keep its functions in exported variables of the same names. */
#pragma once

#include "loader/object.h"

/* The object must be relocated, and its code must not have run. */
void references_repair(const struct object *object);
