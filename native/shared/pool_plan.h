/* What the oracle tells a process's pool. It lies in shared memory, and any bytes are safe.
 * cffi parses this file too, so it holds plain declarations only. */
#ifndef APEX_POOL_PLAN_H
#define APEX_POOL_PLAN_H

#include <stdint.h>

#define APEX_PLAN_RULES 8192
#define APEX_PLAN_WAYS 4 /* a key's rule is in one of this many neighbouring slots */
#define APEX_PLAN_DEVICES 16
#define APEX_PLAN_SECONDS 2 /* how long a heartbeat lasts */

/* Who else is on a device. Any other value means that nobody knows. */
#define APEX_SHARING_NONE 0x454e4f4e
#define APEX_SHARING_OTHERS 0x5248544f

/* After a free: hold `blocks` of the freed size. Before a wait: have `blocks` ready of the size
 * that was allocated or freed `back` events ago (0: no size), plus `growth` bytes. */
struct apex_pool_rule {
    uint32_t key;      /* 0: an empty slot */
    uint16_t lifetime; /* in events, after which an unused block goes */
    uint8_t blocks;    /* 255: any number */
    uint8_t back;
    int64_t growth;
};

struct apex_pool_plan {
    uint64_t heartbeat;                  /* ticks */
    uint32_t sharing[APEX_PLAN_DEVICES]; /* by index into the identity's device_uuids */
    /* Bit i: there are rules for context i. The others need no look-up. */
    uint32_t has_keep_rules;
    uint32_t has_ahead_rules;
    struct apex_pool_rule rules[APEX_PLAN_RULES];
};

#endif
