/* Which of its parameters each kernel reads and writes through, as the scheduler has found.
 * Everything here needs `images_lock`. */
#pragma once

#include "queue/launches.h"
#include "record/messages.h"
#include "state/images.h"

/* CUDA's limit, and room to read a last word that is short. */
enum { MAX_PACKED_BYTES = 32768 };

struct code {
    struct note note;
    enum { CODE_UNASKED, CODE_ASKED, CODE_KNOWN } stage;
    enum apex_barrier barrier;
    struct question question;
    struct apex_footprint *footprint; /* followed by its words */
    size_t word_count;
    char *name;
    uint32_t subject, packed_bytes, parameter_count;
    bool is_function;
    struct parameter_place places[];
};

/* NULL if the driver does not know the handle. */
struct code *code_of(void *handle);
/* The same, and takes the next step toward knowing it. */
struct code *code_advance_analysis(void *handle);
/* Lays the parameters out as the kernel sees them, with zeros between. False if it cannot. */
bool code_pack(const struct code *code, const struct launch *launch, word *packed);
/* Equal for a captured launch and its node, in any copy of the graph. */
word code_key(const struct code *code, const word *packed);
