#include "settings.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_RULES = 16, UNKNOWN_ERROR = 999 /* in CUDA and NVML alike */ };

struct rule {
    char name[64];
    unsigned nth; /* 0: every call */
    int error;
    unsigned calls;
};

struct rules {
    struct rule items[MAX_RULES];
    size_t count;
};

struct settings settings;
static struct rules failures;
static struct rules hidden;

EXPORT int apexSimulator(void) { return 1; }

uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

/* The length of an exported name without its _v2, _ptsz or _ptds suffixes. */
static size_t base_length(const char *symbol) { return strcspn(symbol, "_"); }

bool has_base_name(const char *symbol, const char *base, size_t length) {
    return base_length(symbol) == length && strncmp(symbol, base, length) == 0;
}

static bool rule_matches(const struct rule *rule, const char *symbol) {
    return strcmp(symbol, rule->name) == 0 || has_base_name(symbol, rule->name, strlen(rule->name));
}

bool is_hidden_by_setting(const char *symbol) {
    for (size_t i = 0; i < hidden.count; i++)
        if (rule_matches(&hidden.items[i], symbol))
            return true;
    return false;
}

int injected_failure(const char *symbol) {
    int error = 0;
    for (size_t i = 0; i < failures.count; i++) {
        struct rule *rule = &failures.items[i];
        if (!rule_matches(rule, symbol))
            continue;
        unsigned call = __atomic_add_fetch(&rule->calls, 1, __ATOMIC_RELAXED);
        if (rule->nth == 0 || rule->nth == call)
            error = rule->error;
    }
    return error;
}

uint64_t read_number(const char *variable, uint64_t fallback, uint64_t low, uint64_t high) {
    const char *text = getenv(variable);
    if (!text || !*text)
        return fallback;
    char *end = NULL;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (!errno && !*end && value >= low && value <= high)
        return value;
    (void)fprintf(stderr, "simulated driver: ignoring %s, which must be a number from %lu to %lu\n",
                  variable, low, high);
    return fallback;
}

/* NAME[:NTH[:ERROR]], separated by commas. */
static void read_rules(const char *variable, struct rules *rules) {
    for (char *text = getenv(variable); text && *text; text += *text == ',') {
        struct rule rule = {.error = UNKNOWN_ERROR};
        char *end = strpbrk(text, ":,");
        end = end ? end : strchr(text, 0);
        (void)snprintf(rule.name, sizeof rule.name, "%.*s", (int)(end - text), text);
        text = end;
        if (*text == ':')
            rule.nth = (unsigned)strtoul(text + 1, &text, 10);
        if (*text == ':')
            rule.error = (int)strtol(text + 1, &text, 10);
        if ((*text && *text != ',') || rules->count == MAX_RULES) {
            (void)fprintf(stderr, "simulated driver: ignoring %s, which takes up to %d of %s\n",
                          variable, MAX_RULES, "NAME[:NTH[:ERROR]]");
            rules->count = 0;
            return;
        }
        rules->items[rules->count++] = rule;
    }
}

__attribute__((constructor(101))) static void read_settings(void) {
    int saved_errno = errno;
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    settings = (struct settings){
        .driver_version = (int)read_number("APEX_SIM_DRIVER_VERSION", 13000, 11030, 99990),
        .device_count = (int)read_number("APEX_SIM_DEVICES", 1, 0, MAX_DEVICES),
        .memory_bytes = read_number("APEX_SIM_MEMORY_MB", 81920, 1, INT_MAX) << 20,
        .queue_depth = read_number("APEX_SIM_QUEUE_DEPTH", 1024, 1, INT_MAX),
        .seed = read_number("APEX_SIM_SEED", 0, 0, INT64_MAX),
        .costs = read_number("APEX_SIM_COSTS", 1, 0, 1),
        .extra_function = read_number("APEX_SIM_EXTRA", 0, 0, 1),
        .launch_blocking = blocking && strcmp(blocking, "1") == 0,
    };
    read_rules("APEX_SIM_FAIL", &failures);
    read_rules("APEX_SIM_HIDE", &hidden);
    errno = saved_errno;
}
