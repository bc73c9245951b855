/* A program that is not linked to the driver. */
#include <errno.h>
#include <limits.h>
#include <signal.h>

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
        CHECK(!dlvsym(RTLD_DEFAULT, names[i], "libcublas.so.13") && dlerror());
        CHECK(!dlvsym(RTLD_NEXT, names[i], "libcublas.so.13") && dlerror());
    }
}

CASE(a_weak_reference_is_null) { CHECK(!cuInit); }

CASE(variables_named_like_functions_stay_variables) {
    for (int round = 0; round < 2; round++) {
        void *library = open_library("libvariables.so", 0);
        EQUAL(**(int **)dlsym(library, "cuLaunchKernel"), 7);
        OK(dlclose(library));
    }
}

static void look_up_everything(void) {
    Dl_info info;
    CHECK(dlsym(RTLD_DEFAULT, "puts") && dlsym(RTLD_NEXT, "cuLayer") && dlsym(RTLD_NEXT, "dlsym"));
    CHECK(!dlsym(RTLD_DEFAULT, "curl_easy_init") && !dlsym(RTLD_DEFAULT, "cuInit"));
    CHECK(dlvsym(RTLD_DEFAULT, "puts", OLDEST_GLIBC) && dladdr(dlsym, &info));
    OK(dlclose(open_library("liblayer1.so", 0)));
}

static void look_up_here_and_in_a_child(void) {
    look_up_everything();
    pid_t child = fork();
    if (!child) {
        alarm(30);
        look_up_everything();
        _exit(0);
    }
    wait_for_success(child);
}

CASE(look_ups_wait_for_no_listing, "UNSANITIZED=1") {
    while_libraries_are_listed(look_up_here_and_in_a_child);
}

static void *load_and_look_up(void *unused) {
    look_up_everything();
    CHECK(dlsym(open_library("libcuda.so.1", 0), "cuLaunchKernel"));
    return unused;
}

CASE(the_smallest_stack_is_enough, "UNSANITIZED=1") {
    pthread_t thread;
    pthread_attr_t attributes;
    OK(pthread_attr_init(&attributes));
    OK(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN));
    OK(pthread_create(&thread, &attributes, load_and_look_up, NULL));
    OK(pthread_join(thread, NULL));
}

CASE(look_ups_leave_errno_alone) {
    void *driver = open_library("libcuda.so.1", 0);
    errno = EDOM;
    CHECK(dlsym(driver, "cuLaunchKernel") && dlsym(RTLD_NEXT, "sigaction"));
    OK(dlclose(driver));
    EQUAL(errno, EDOM);
}

static void use_and_unload(const char *name, int answer) {
    void *driver = open_library(name, 0);
    EQUAL(((int (*)(void))dlsym(driver, "cuCtxSynchronize"))(), answer);
    OK(dlclose(driver));
    CHECK(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
}

CASE(a_driver_that_never_started_can_be_replaced) {
    use_and_unload("libdriver1.so", 1);
    use_and_unload("libdriver2.so", 2);
    use_and_unload("libdriver1.so", 1);
    OK(((int (*)(unsigned))dlsym(open_library("libcuda.so.1", 0), "cuInit"))(0));
}

CASE(a_look_up_keeps_no_library_loaded) {
    void *library = open_library("libcublas.so.13", 0);
    CHECK(dlsym(library, "cublasSgemm_v2") && dlsym(library, "cublasFutureSetOffset"));
    OK(dlclose(library));
    CHECK(!dlopen("libcublas.so.13", RTLD_NOW | RTLD_NOLOAD));
}

CASE(dlvsym_finds_a_local_library) {
    void *finder = open_library("libfinder.so", RTLD_LOCAL);
    void *(*find)(const char *, const char *) = dlsym(finder, "find_by_version");
    CHECK(find("cublasSgemm_v2", "libcublas.so.13") == dlsym(finder, "cublasSgemm_v2"));
    CHECK(!find("cublasSgemm_v2", "libcublas.so.12") && dlerror());
    CHECK(!dlvsym(RTLD_DEFAULT, "cublasSgemm_v2", "libcublas.so.13") && dlerror());
}

CASE(the_c_librarys_functions_seem_its_own, "UNSANITIZED=1") {
    void *linked[] = {dlsym, dlvsym, dlclose, sigaction, pthread_cond_wait};
    const char *names[] = {"dlsym", "dlvsym", "dlclose", "sigaction", "pthread_cond_wait"};
    for (size_t i = 0; i < COUNT(names); i++) {
        Dl_info info;
        CHECK(dlsym(RTLD_DEFAULT, names[i]) == linked[i]);
        CHECK(dladdr(linked[i], &info) && info.dli_saddr == linked[i]);
        printf("%s %s %d %d\n", info.dli_fname, info.dli_sname,
               dlsym(RTLD_NEXT, names[i]) == linked[i],
               dlvsym(RTLD_DEFAULT, names[i], "GLIBC_2.34") != NULL);
    }
}

SCENE(loads_the_driver_without_initialising) {
    int (*get_version)(int *) = dlsym(open_library("libcuda.so.1", 0), "cuDriverGetVersion");
    int version;
    OK(get_version(&version));
    EQUAL(count_threads(""), 1);
}
