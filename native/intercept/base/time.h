#pragma once

#include <time.h>

#include "base/base.h"

extern uint64_t ticks_per_second;

void time_calibrate(void);
uint64_t clock_nanoseconds(clockid_t clock);
/* Unlike nanosleep, not a cancellation point. */
void sleep_microseconds(uint64_t microseconds);

static inline uint64_t ticks_in_microseconds(uint64_t microseconds) {
    return ticks_per_second / 1000 * microseconds / 1000;
}

static inline void spin_until(uint64_t ticks) {
    while (ticks_now() < ticks)
        cpu_relax();
}
