#include "base/options.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_LAG_MICROSECONDS = 300, MAX_LAG_MICROSECONDS = 10000000 };

static struct options parsed;

static const char *setting(const char *name) {
    const char *value = secure_getenv(name);
    return value ? value : "";
}

bool setting_is(const char *name, const char *value) { return strcmp(setting(name), value) == 0; }

static bool is_word(const char *text, size_t length, const char *name) {
    return strlen(name) == length && strncasecmp(text, name, length) == 0;
}

static unsigned features_in(const char *list) {
    unsigned features = 0;
    while (*(list += strspn(list, ", "))) {
        size_t length = strcspn(list, ", ");
        for (unsigned i = 0; i < APEX_FEATURE_COUNT; i++)
            if (is_word(list, length, apex_feature_name(i)) || is_word(list, length, "all"))
                features |= 1U << i;
        list += length;
    }
    return features;
}

/* Nine digits at most, so that a count of megabytes fits. */
uint64_t setting_number(const char *name, unsigned shift) {
    const char *text = setting(name);
    size_t digits = strspn(text, "0123456789");
    return digits && digits <= 9 && digits == strlen(text) ? strtoull(text, NULL, 10) << shift
                                                           : NOT_SET;
}

static void parse(void) {
    parsed.features = (apex_default_features() | features_in(setting("APEX_ENABLE"))) &
                      ~features_in(setting("APEX_DISABLE"));
    parsed.observe = setting_is("APEX_OBSERVE", "1");
    if (setting_is("APEX_SUBMIT", "lag")) {
        unsigned long lag = strtoul(setting("APEX_LAG_US"), NULL, 10);
        parsed.lag_microseconds =
            lag ? (unsigned)smaller(lag, MAX_LAG_MICROSECONDS) : DEFAULT_LAG_MICROSECONDS;
    }
    parsed.always_defer = parsed.lag_microseconds || setting_is("APEX_SUBMIT", "always");
    parsed.driver_logs_to_file = variable_is_on("CUDA_LOG_FILE");
    (void)sscanf(setting("APEX_RUN"), "%32[0-9A-Za-z]", parsed.run);
}

const struct options *options(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, parse);
    return &parsed;
}

bool feature_is_wanted(enum apex_feature feature) {
    return !options()->observe && options()->features & 1U << feature;
}

bool variable_is_on(const char *name) {
    const char *value = getenv(name);
    return value && *value && strcmp(value, "0") != 0;
}
