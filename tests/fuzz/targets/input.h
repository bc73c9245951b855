/* A fuzzer's bytes, taken as a list of choices. After the last byte every choice is 0. */
#ifndef INPUT_H
#define INPUT_H

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static const uint8_t *input, *input_end;
/* How often each outcome that the target names was reached. */
static unsigned long reached[8];

static void run_target(void);

static inline uint64_t take_bytes(int count) {
    uint64_t value = 0;
    while (count-- && input < input_end)
        value = value << 8 | *input++;
    return value;
}

static inline uint64_t below(uint64_t limit) { return take_bytes(limit > 256 ? 4 : 1) % limit; }
static inline bool one_in(uint64_t times) { return below(times) == times - 1; }

/* Any word, but most often one beside a power of two. */
static inline uint64_t any(void) {
    if (one_in(4))
        return take_bytes(8);
    uint64_t power = (uint64_t)1 << below(64);
    return (power << below(2)) + below(3) - 1;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    input = bytes;
    input_end = bytes + size;
    run_target();
    return 0;
}

#ifndef LIBFUZZER
#include <stdio.h>
#include <stdlib.h>

/* In place of libFuzzer: ROUNDS inputs of up to BYTES, the same ones every time. */
int main(int count, char **arguments) {
    assert(count == 3);
    size_t most = strtoul(arguments[2], NULL, 10);
    uint8_t *bytes = malloc(most);
    for (long round = atol(arguments[1]); round > 0; round--) {
        size_t size = 1 + random() % most;
        for (size_t i = 0; i < size; i++)
            bytes[i] = random();
        LLVMFuzzerTestOneInput(bytes, size);
    }
    free(bytes);
    for (size_t i = 0; i < sizeof reached / sizeof *reached; i++)
        printf("%lu\n", reached[i]);
}
#endif

#endif
