#include "messages.h"

/* Every step can be undone, so a change to any one byte always shows. */
uint64_t apex_checksum(uint64_t seed, const void *bytes, size_t size) {
    uint64_t sum = seed ^ size;
    for (size_t i = 0; i < size; i++) {
        sum = (sum + ((const unsigned char *)bytes)[i] + 1) * 0xd6e8feb86659fd93;
        sum ^= sum >> 32;
    }
    return sum;
}
