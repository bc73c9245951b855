/* The APEX_SIM_* variables and the clock, for both simulated libraries. */
#ifndef SIM_SETTINGS_H
#define SIM_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum { MAX_DEVICES = 16, MICROSECOND = 1000, MILLISECOND = 1000000, SECOND = 1000000000 };

struct settings {
    int driver_version;
    int device_count;
    uint64_t memory_bytes;
    uint64_t queue_depth;
    uint64_t seed; /* 0: no random delays */
    bool costs;
    bool extra_function;
    bool launch_blocking;
};

extern struct settings settings;

uint64_t now_ns(void);
uint64_t read_number(const char *variable, uint64_t fallback, uint64_t low, uint64_t high);
bool has_base_name(const char *symbol, const char *base, size_t length);
bool is_hidden_by_setting(const char *symbol);
/* Counts a call and returns the error that APEX_SIM_FAIL asks of it, or 0. */
int injected_failure(const char *symbol);

#endif
