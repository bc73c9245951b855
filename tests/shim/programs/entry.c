/* The ways into the driver. */
#include "gpu.h"

typedef __typeof__(cuLaunchKernel) launcher;
typedef __typeof__(cuGetProcAddress) finder;
typedef CUresult old_finder(const char *, void **, int, cuuint64_t);
typedef CUresult future_fill(void *, CUstream, unsigned, unsigned, unsigned, unsigned, unsigned,
                             unsigned, double);

static void *driver(void) { return open_library("libcuda.so.1", 0); }

static void *proc_address(const char *name, int version, cuuint64_t flags) {
    void *address;
    OK(cuGetProcAddress(name, &address, version, flags, NULL));
    CHECK(address);
    return address;
}

static CUresult step_with(launcher *launch, struct gpu *gpu) {
    return launch(gpu->step, 1, 1, 1, 1, 1, 1, 0, gpu->stream, next_step(gpu), NULL);
}

static void expect_interception(launcher *launch) {
    struct gpu gpu = open_gpu(0);
    hold_work(&gpu);
    DEFERRED(step_with(launch, &gpu));
    verify(&gpu);
}

CASE(by_linking) { expect_interception(cuLaunchKernel); }
CASE(by_dlsym) { expect_interception(dlsym(driver(), "cuLaunchKernel")); }
CASE(by_dlsym_default) { expect_interception(dlsym(RTLD_DEFAULT, "cuLaunchKernel")); }
CASE(by_dlsym_next) { expect_interception(dlsym(RTLD_NEXT, "cuLaunchKernel")); }
CASE(by_proc_address) { expect_interception(proc_address("cuLaunchKernel", 13000, 0)); }

CASE(by_a_dlsym_that_was_looked_up) {
    __typeof__(dlsym) *found[] = {dlsym(RTLD_NEXT, "dlsym"),
                                  dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC),
                                  dlvsym(RTLD_DEFAULT, "dlsym", OLDEST_GLIBC),
                                  dlvsym(open_library("libdl.so.2", 0), "dlsym", OLDEST_GLIBC)};
    for (size_t i = 0; i < COUNT(found); i++)
        expect_interception(found[i](driver(), "cuLaunchKernel"));
}

CASE(by_a_dlsym_without_a_version, "UNSANITIZED=1") {
    __typeof__(dlsym) *find = dlsym(open_library("libunversioned.so", 0), "find");
    expect_interception(find(driver(), "cuLaunchKernel"));
}

CASE(a_function_has_one_address) {
    CHECK(cuMemAlloc == dlsym(driver(), "cuMemAlloc_v2"));
    CHECK(cuMemAlloc == proc_address("cuMemAlloc", 13000, 0));
    CHECK(cuMemAlloc ==
          proc_address("cuMemAlloc", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
}

CASE(dladdr_names_the_driver, "APEX_SIM_EXTRA=1") {
    void *functions[] = {cuInit, cuDeviceGet, dlsym(driver(), "cuFutureFill"),
                         proc_address("cuLaunchKernel", 13000, 0)};
    for (size_t i = 0; i < COUNT(functions); i++) {
        Dl_info info;
        void *map;
        CHECK(dladdr(functions[i], &info) && info.dli_saddr == functions[i]);
        printf("%s %s\n", info.dli_fname, info.dli_sname);
        CHECK(dladdr1(functions[i], &info, &map, RTLD_DL_LINKMAP) && map == driver());
    }
}

static void start_and_launch(void) { expect_interception(cuLaunchKernel); }
static void look_up_and_launch(void) { expect_interception(dlsym(driver(), "cuLaunchKernel")); }

CASE(calls_wait_for_no_listing, "UNSANITIZED=1") { while_libraries_are_listed(look_up_and_launch); }

void under_loader_lock(void) { in_thread((void (*)(void *))start_and_launch, NULL); }

CASE(calls_wait_for_no_constructor, "UNSANITIZED=1") {
    OK(dlclose(open_library("libcallback.so", 0)));
}

CASE(linked_calls_keep_a_pending_dlerror) {
    CHECK(!dlopen("libnothing.so", RTLD_NOW));
    start_and_launch();
    CHECK(dlerror());
}

CASE(by_the_first_proc_address) {
    void *launch;
    OK(((old_finder *)dlsym(driver(), "cuGetProcAddress"))("cuLaunchKernel", &launch, 11030, 0));
    expect_interception(launch);
}

CASE(as_the_runtime_starts) {
    finder *find = dlsym(driver(), "cuGetProcAddress_v2");
    void *found = &found;
    OK(find("", &found, 0, 0, NULL));
    CHECK(!found);
    OK(find("cuGetProcAddress", (void **)&find, 12000, 0, NULL));
    OK(find("cuLaunchKernel", &found, 4000, 0, NULL));
    expect_interception(found);
}

CASE(the_version_chooses_the_wrapper, "APEX_SIM_DEVICES=2") {
    struct gpu other = open_gpu(1), gpu = open_gpu(0);
    CUresult (*old)(void *) = proc_address("cuCtxSynchronize", 2000, 0);
    CUresult (*new)(CUcontext) = proc_address("cuCtxSynchronize", 13000, 0);
    CHECK(old == proc_address("cuCtxSynchronize", 12080, 0) && (void *)old != new);
    hold_work(&gpu);
    OK(old(other.context)); /* takes no argument, so this must be ignored */
    EQUAL(*gpu.word, gpu.expected);
    hold_work(&gpu);
    OK(cuCtxSetCurrent(other.context));
    OK(new(gpu.context));
    EQUAL(*gpu.word, gpu.expected);
    unsigned narrow;
    CUresult (*allocate)(unsigned *, unsigned) = proc_address("cuMemAlloc", 2000, 0);
    EQUAL(allocate(&narrow, 4), CUDA_ERROR_INVALID_CONTEXT);
}

CASE(the_per_thread_flag_chooses_the_wrapper) {
    struct gpu gpu = open_gpu(0);
    launcher *launchers[] = {
        proc_address("cuLaunchKernel", 13000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM),
        dlsym(driver(), "cuLaunchKernel_ptsz")};
    CUstream named = gpu.stream;
    for (size_t i = 0; i < COUNT(launchers); i++) {
        gpu.stream = named;
        DEFERRED(step_with(launchers[i], &gpu));
        verify(&gpu);
        gpu.stream = NULL;
        hold_work(&gpu);
        INLINE(APEX_PER_THREAD_STREAM, step_with(launchers[i], &gpu));
        verify(&gpu);
    }
    EQUAL(apexSimulatorCalls("cuLaunchKernel_ptsz"), 4);
}

CASE(failed_lookups_are_the_drivers_own) {
    const struct {
        const char *name;
        int version;
    } requests[] = {{"cuNothing", 13000}, {"cuFuncGetParamInfo", 11000}, {"cuInit", 99000}};
    for (size_t i = 0; i < COUNT(requests); i++) {
        void *found = NULL;
        CUdriverProcAddressQueryResult status = 77;
        CUresult result =
            cuGetProcAddress(requests[i].name, &found, requests[i].version, 0, &status);
        printf("%d %d %p\n", result, status, found);
    }
    /* In APEX's table, but not in this driver. */
    CHECK(!dlsym(driver(), "cuTexRefCreate") && dlerror());
    CHECK(!dlsym(RTLD_DEFAULT, "cuTexRefCreate") && dlerror());
}

static void expect_barrier(future_fill *fill) {
    struct gpu gpu = open_gpu(0);
    hold_work(&gpu);
    OK(fill(gpu.word, gpu.stream, 1, 2, 4, 8, 16, 32, 2.5));
    DRAINED();
    gpu.expected = 157;
    hold_work(&gpu);
    verify(&gpu);
}

CASE(an_unknown_function_by_dlsym_is_a_barrier, "APEX_SIM_EXTRA=1") {
    expect_barrier(dlsym(driver(), "cuFutureFill"));
}

CASE(an_unknown_function_by_proc_address_is_a_barrier, "APEX_SIM_EXTRA=1") {
    expect_barrier(proc_address("cuFutureFill", 13000, 0));
}

CASE(export_tables_are_untouched) {
    void *const *table;
    Dl_info owner;
    OK(cuGetExportTable((const void **)&table, &(CUuuid){}));
    CHECK(dladdr(table, &owner) && strstr(owner.dli_fname, "libcuda.so"));
    CHECK(dladdr(table[1], &owner) && strstr(owner.dli_fname, "libcuda.so"));
}

static void expect_bypass(const char *name, int flags, bool loads_first) {
    void *library = loads_first ? open_library(name, flags) : NULL;
    struct gpu gpu = open_gpu(0);
    if (!loads_first) {
        hold_work(&gpu);
        library = open_library(name, flags);
        DRAINED();
    }
    INLINE(APEX_BYPASSED, step(&gpu));
    CUresult (*overwrite)(void *, CUstream) = dlsym(library, "overwrite_with_seven");
    OK(overwrite(gpu.word, gpu.stream));
    gpu.expected = 7;
    INLINE(APEX_BYPASSED, step(&gpu));
    verify(&gpu);
    CHECK(!own_segment() || strstr(own_segment()->features[APEX_SUBMIT].detail, name));
}

CASE(a_deepbind_library_loaded_early, "UNSANITIZED=1") {
    expect_bypass("libplugin.so", RTLD_DEEPBIND, true);
}
CASE(a_deepbind_library_loaded_late, "UNSANITIZED=1") {
    expect_bypass("libplugin.so", RTLD_DEEPBIND, false);
}
CASE(an_unknown_import_loaded_early, "APEX_SIM_EXTRA=1") { expect_bypass("libfuture.so", 0, true); }
CASE(an_unknown_import_loaded_late, "APEX_SIM_EXTRA=1") { expect_bypass("libfuture.so", 0, false); }
CASE(a_private_look_up_loaded_early) { expect_bypass("libprivate.so", 0, true); }
CASE(a_private_look_up_loaded_late) { expect_bypass("libprivate.so", 0, false); }
CASE(a_library_without_start_files, "APEX_SIM_EXTRA=1") {
    struct gpu gpu = open_gpu(0);
    hold_work(&gpu);
    CHECK(dlsym(open_library("libbare.so", 0), "overwrite_with_seven"));
    DRAINED();
    INLINE(APEX_BYPASSED, step(&gpu));
    verify(&gpu);
}

CASE(a_driver_in_another_namespace, "UNSANITIZED=1") {
    struct gpu gpu = open_gpu(0);
    CHECK(dlmopen(LM_ID_NEWLM, "liblayer3.so", RTLD_NOW));
    CHECK(!dlmopen(LM_ID_NEWLM, "libnothing.so", RTLD_NOW) && dlerror());
    CHECK(dlmopen(LM_ID_BASE, "libcuda.so.1", RTLD_NOW) == driver());
    hold_work(&gpu);
    CHECK(dlmopen(LM_ID_NEWLM, "libdriver1.so", RTLD_NOW));
    DRAINED();
    INLINE(APEX_BYPASSED, step(&gpu));
    verify(&gpu);
}

SCENE(only_observed) {
    struct gpu gpu = open_gpu(0);
    INLINE(APEX_BYPASSED, step_with(dlsym(driver(), "cuLaunchKernel"), &gpu));
    verify(&gpu);
}

SCENE(beside_hooks) {
    EQUAL((uintptr_t)dlsym(RTLD_DEFAULT, "hooked"), 1);
    case_only_observed();
}

CASE(an_ordinary_library_changes_nothing) {
    struct gpu gpu = open_gpu(0);
    hold_work(&gpu);
    CUresult (*overwrite)(void *, CUstream) =
        dlsym(open_library("libplugin.so", 0), "overwrite_with_seven");
    OK(overwrite(gpu.word, gpu.stream));
    gpu.expected = 7;
    DEFERRED(step(&gpu));
    verify(&gpu);
}

CASE(a_missing_function_turns_off_submit, "APEX_SIM_HIDE=cuFuncGetParamInfo") {
    struct gpu gpu = open_gpu(0);
    INLINE(APEX_MISSING_FUNCTION, step(&gpu));
    verify(&gpu);
}

CASE(a_missing_function_turns_off_nothing_more, "APEX_SIM_HIDE=cuCtxGetId,cuMemGetAddressRange") {
    struct gpu gpu = open_gpu(0);
    for (int i = 0; i < 2; i++)
        NOT_QUEUED(cuMemsetD32Async(gpu.buffer, 1, 1, gpu.stream));
    hold_work(&gpu);
    verify(&gpu);
}
