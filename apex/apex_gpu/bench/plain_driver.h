/* What the C benchmarks share: the driver without CUDA's headers, and a clock. */
#ifndef PLAIN_DRIVER_H
#define PLAIN_DRIVER_H

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

typedef int (*launch_function)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                               unsigned, void *, void **, void **);

static void *driver;

static inline void fail(const char *what, int code) {
    (void)fprintf(stderr, "error: %s (%d)\n", what, code);
    exit(1);
}

static inline void check(int result, const char *what) {
    if (result)
        fail(what, result);
}

static inline void *find(const char *name) {
    void *function = dlsym(driver, name);
    if (!function)
        fail(name, -1);
    return function;
}

#define CALL(name, parameters, ...) check(((int(*) parameters)find(#name))(__VA_ARGS__), #name)

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static inline void open_driver(void) {
    void *context = NULL;
    int device = 0;
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver)
        fail("libcuda.so.1 was not found", -1);
    CALL(cuInit, (unsigned), 0);
    CALL(cuDeviceGet, (int *, int), &device, 0);
    CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, device);
    CALL(cuCtxSetCurrent, (void *), context);
}

static inline void describe(void) { printf("{\"pid\": %d, \"time\": %f}\n", getpid(), now()); }

#endif
