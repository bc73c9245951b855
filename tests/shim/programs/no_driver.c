/* A program that is not linked to the driver. */
#include <errno.h>

#include "case.h"

int next_layer(const char *name);
int layer_found_early(void);
int cuInit(unsigned flags) __attribute__((weak));

CASE(rtld_next_is_relative_to_the_caller) {
    EQUAL(next_layer("layer"), 2);
    EQUAL(next_layer("cuLayer"), 2);
    EQUAL(((int (*)(void))dlsym(RTLD_NEXT, "cuLayer"))(), 1);
}

CASE(rtld_default_is_relative_to_the_caller) {
    int (*finds)(const char *) =
        dlsym(open_library("liblayer3.so", RTLD_LOCAL), "finds_own_symbol");
    CHECK(finds("finds_own_symbol") && finds("cuPrivate"));
    CHECK(!dlsym(RTLD_DEFAULT, "finds_own_symbol") && !dlsym(RTLD_DEFAULT, "cuPrivate"));
}

CASE(dlsym_before_the_constructor) { EQUAL(layer_found_early(), 2); }

CASE(dlerror_is_as_it_would_be) {
    void *driver = open_library("libcuda.so.1", 0);
    const char *missing[] = {"nothing", "cuNothing", "cuTexRefCreate"};
    for (size_t i = 0; i < COUNT(missing); i++) {
        CHECK(!dlsym(driver, missing[i]));
        puts(dlerror());
        CHECK(!dlsym(RTLD_DEFAULT, missing[i]));
        puts(dlerror());
        CHECK(!dlerror());
    }
    CHECK(dlsym(driver, "cuLaunchKernel") && !dlerror());
}

CASE(a_first_driver_call_keeps_a_pending_dlerror) {
    int (*init)(unsigned) = dlsym(open_library("libcuda.so.1", 0), "cuInit");
    CHECK(!dlopen("libnothing.so", RTLD_NOW));
    OK(init(0));
    CHECK(dlerror());
}

CASE(cuda_symbols_are_not_found) {
    const char *names[] = {"cuInit",       "cuLaunchKernel", "cuGetProcAddress_v2",
                           "cublasGemmEx", "cudaGetDevice",  "cuptiSubscribe"};
    for (size_t i = 0; i < COUNT(names); i++) {
        CHECK(!dlsym(RTLD_DEFAULT, names[i]) && dlerror());
        CHECK(!dlsym(RTLD_NEXT, names[i]) && dlerror());
        CHECK(!dlsym(open_library(NULL, 0), names[i]) && dlerror());
    }
}

CASE(a_weak_symbol_does_not_succeed) {
    enum { NOT_INITIALIZED = 3 };
    EQUAL(cuInit ? cuInit(0) : NOT_INITIALIZED, NOT_INITIALIZED);
}

SCENE(loads_the_driver_without_initialising) {
    int (*get_version)(int *) = dlsym(open_library("libcuda.so.1", 0), "cuDriverGetVersion");
    int version;
    OK(get_version(&version));
    EQUAL(count_threads(""), 1);
}
