/* What the shim and the control plane send each other. Beside a segment `NAME.apex`, message N is
 * the file `NAME.N.ask`, and its answer `NAME.N.answer`. The reader removes each. cffi parses this
 * file too, so it holds plain declarations only. */
#ifndef APEX_MESSAGES_H
#define APEX_MESSAGES_H

#include <stddef.h>
#include <stdint.h>

#define APEX_SCHEDULER_SECONDS 5 /* how long its heartbeat lasts */
#define APEX_MAX_IMAGE_BYTES 268435456
#define APEX_IMAGE_HEAD_BYTES 4096

enum apex_message_kind {
    APEX_MESSAGE_IMAGE,  /* a module's bytes. `detail`: the checksum of its head when it loaded */
    APEX_MESSAGE_KERNEL, /* a name, answered by apex_footprint. `detail`: the architecture */
    APEX_MESSAGE_BATCH,  /* apex_work_counts, tasks, spans and order, answered by apex_plan_head */
    APEX_MESSAGE_GRAPH,  /* the same, for a graph of the program's own */
    APEX_MESSAGE_TIMES,  /* apex_plan_times */
    APEX_MESSAGE_PACKED_CODE /* some entries of a fatbin, answered by apex_code_check */
};

struct apex_message {
    uint64_t nonce; /* the answer begins with the checksum of its other bytes, seeded with this */
    uint64_t detail;
    uint32_t kind;
    uint32_t about; /* the message that held a kernel's image, or the work that was timed */
};

struct apex_code_check {
    uint64_t may_read_grid_id;
};

/* Followed by words. Each bit of `bases` is an address, which some word's pointer must start. */
struct apex_footprint {
    uint64_t bases;
    uint64_t nullable_bases;
    uint64_t is_barrier;
};

struct apex_footprint_word {
    uint64_t bases;
    uint32_t offset; /* in the packed parameters */
    uint16_t use;
    uint8_t must_be_integer;
    uint8_t is_addend; /* so if it looks like an address, it must be in a buffer */
};

struct apex_work_counts {
    uint64_t tasks;
    uint64_t spans;
    uint64_t order;
};

/* Followed by edges. */
struct apex_plan_head {
    uint64_t is_worth_trying;
};

struct apex_plan_times {
    uint64_t ordered_nanoseconds;
    uint64_t branched_nanoseconds;
    uint64_t is_kept;
};

/* messages.c */
uint64_t apex_checksum(uint64_t seed, const void *bytes, size_t size);

#endif
