#include "clock.h"

#include "shared.h"

uint64_t apex_ticks(void) { return ticks_now(); }

uint64_t apex_bucket_ticks(unsigned bucket) {
    if (bucket < BUCKETS_PER_OCTAVE)
        return bucket;
    unsigned shift = (bucket % APEX_COST_BUCKETS) / BUCKETS_PER_OCTAVE - 1;
    uint64_t leading = BUCKETS_PER_OCTAVE + bucket % BUCKETS_PER_OCTAVE;
    return (leading << shift) + ((uint64_t)1 << shift) / 2;
}
