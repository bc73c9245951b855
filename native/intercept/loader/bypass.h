/* Finds loaded code that can reach the driver, cuBLAS or CUPTI without passing APEX. */
#ifndef APEX_BYPASS_H
#define APEX_BYPASS_H

#include "base.h"

extern bool bypass_is_watching;

/* From the constructor: what is loaded by now binds in the global scope. */
void bypass_start(void);
/* Once the driver is loaded, and with it the list of what it defines. */
void bypass_check_all_objects(void);
void bypass_check_new_objects(void);

#endif
