/* The cycle counter and the cost histogram's scale, inline for the launch path. */
#ifndef APEX_CLOCK_H
#define APEX_CLOCK_H

#include "layout.h"

enum { BUCKET_BITS = 3, BUCKETS_PER_OCTAVE = 1 << BUCKET_BITS };

static inline uint64_t ticks_now(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#endif
}

static inline unsigned cost_bucket(uint64_t ticks) {
    if (ticks < BUCKETS_PER_OCTAVE)
        return (unsigned)ticks;
    unsigned shift = 63U - (unsigned)__builtin_clzll(ticks) - BUCKET_BITS;
    unsigned bucket = shift * BUCKETS_PER_OCTAVE + (unsigned)(ticks >> shift);
    return bucket < APEX_COST_BUCKETS ? bucket : APEX_COST_BUCKETS - 1;
}

#endif
