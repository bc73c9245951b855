/* Questions that PyTorch asks several times for each kernel, answered from memory. */
#ifndef APEX_HOT_QUERIES_H
#define APEX_HOT_QUERIES_H

#include "loader/entry.h"

/* False if the call has to be made. Its handler then remembers the answer. */
bool hot_query_recall(const struct entry *entry, word first, word second, word third);

#endif
