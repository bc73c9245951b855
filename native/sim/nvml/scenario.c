#include "scenario.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "board.h"

/* Made up, in the shape of measured curves: energy falls, then rises again. */
#define DEFAULT_CURVE "100:1:1,90:1.01:0.94,80:1.04:0.88,70:1.1:0.84,50:1.5:0.9,15:5:1.6"

enum { MAX_POINTS = 128, NOISE_PERIOD = 500 * MILLISECOND };

struct point {
    double setting, time, energy;
};

struct scenario scenario;
static struct point curve[MAX_POINTS];
static size_t points;

static bool read_field(const char **text, double *value, char separator) {
    char *end = NULL;
    *value = strtod(*text, &end);
    *text = end + (*end == separator);
    return *value > 0 && isfinite(*value) && (*end == separator || !*end);
}

static bool read_curve(const char *text) {
    for (points = 0; *text && points < MAX_POINTS; points++) {
        struct point *point = &curve[points];
        if (!read_field(&text, &point->setting, ':') || !read_field(&text, &point->time, ':') ||
            !read_field(&text, &point->energy, ',') ||
            (points && point->setting >= curve[points - 1].setting))
            return false;
    }
    return !*text;
}

__attribute__((constructor(102))) static void read_scenario(void) {
    int saved_errno = errno;
    const char *name = getenv("APEX_SIM_NVML_NAME");
    scenario = (struct scenario){
        .name = name && *name ? name : DEVICE_NAME,
        .reserved_bytes = read_number("APEX_SIM_RESERVED_MB", 0, 0, INT32_MAX) << 20,
        .permitted = read_number("APEX_SIM_PERMITTED", 1, 0, 1),
        .clock_locks = read_number("APEX_SIM_CLOCK_LOCKS", 1, 0, 1),
        .mig = read_number("APEX_SIM_MIG", 0, 0, 1),
        .pid_offset = (unsigned)read_number("APEX_SIM_PID_OFFSET", 0, 0, INT32_MAX),
        .switch_ns = read_number("APEX_SIM_SWITCH_MS", 50, 0, 60000) * MILLISECOND,
        .noise = (double)read_number("APEX_SIM_NOISE_PERCENT", 0, 0, 50) / 100,
    };
    const char *text = getenv("APEX_SIM_CURVE");
    if (!read_curve(text && *text ? text : DEFAULT_CURVE)) {
        (void)fprintf(stderr,
                      "simulated driver: ignoring APEX_SIM_CURVE, which takes up to %d of %s\n",
                      MAX_POINTS, "SETTING:TIME:ENERGY, highest setting first");
        read_curve(DEFAULT_CURVE);
    }
    errno = saved_errno;
}

/* A function of the time, so that every process meets the same. Its deviation is the noise. */
static double noise_factor(uint64_t stream) {
    uint64_t bits = (now_ns() / NOISE_PERIOD * 2 + stream + settings.seed) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
    double uniform = ldexp((double)(bits >> 32), -31) - 1;
    return 1 + scenario.noise * sqrt(3) * uniform;
}

struct response scenario_response(double level) {
    double setting = level * curve[0].setting;
    size_t below = 0;
    while (below + 1 < points && curve[below].setting > setting)
        below++;
    struct point point = curve[below];
    if (below && point.setting < setting) {
        struct point above = curve[below - 1];
        double share = (setting - point.setting) / (above.setting - point.setting);
        point.time += share * (above.time - point.time);
        point.energy += share * (above.energy - point.energy);
    }
    double time = point.time / curve[0].time;
    double power = point.energy / curve[0].energy / time;
    return (struct response){time * noise_factor(0), power * noise_factor(1)};
}
