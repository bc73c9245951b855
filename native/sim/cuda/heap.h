/* Memory for the driver's own books. Running out ends the process. */
#ifndef SIM_HEAP_H
#define SIM_HEAP_H

#include <stddef.h>

/* Zeroed. */
void *allocate(size_t count, size_t size);
void *duplicate(const void *source, size_t size);
/* Makes room for item number `count` in an array that only this function has sized. */
void *grow(void *items, size_t count, size_t size);
#define APPEND(items, count, item)                                                                 \
    ((items) = grow(items, count, sizeof *(items)), (items)[(count)++] = (item))

#endif
