/* fork, exec, exit, signals and the loader's lock. */
#include <execinfo.h>
#include <fenv.h>
#include <signal.h>
#include <sys/syscall.h>

#include "gpu.h"

static struct gpu gpu;

CASE(a_forked_child_abandons_the_queue, "LSAN_OPTIONS=detect_leaks=0") {
    gpu = open_gpu(0);
    hold_work(&gpu);
    pid_t child = fork();
    if (child == 0) {
        uint64_t launches = apexSimulatorCalls("cuLaunchKernel");
        EQUAL(step(&gpu), CUDA_ERROR_NOT_INITIALIZED);
        EQUAL(cuCtxSynchronize(), CUDA_ERROR_NOT_INITIALIZED);
        EQUAL(cuInit(0), CUDA_ERROR_NOT_INITIALIZED);
        EQUAL(apexSimulatorCalls("cuLaunchKernel"), launches + 1);
        EQUAL(count_threads("apex"), 0);
        exit(0);
    }
    wait_for_success(child);
    hold_work(&gpu);
    verify(&gpu);
    EQUAL(COUNTER(counters.launches), own_segment() ? gpu.steps : 0);
}

SCENE(holds_work) {
    gpu = open_gpu(0);
    hold_work(&gpu);
}

CASE(exec_starts_afresh) {
    case_holds_work();
    execl("/proc/self/exe", "process", "holds_work", NULL);
    CHECK(false);
}

static void expect_everything_submitted(void) {
    EQUAL(apexSimulatorCalls("cuLaunchKernel"), gpu.steps);
}

static void expect_driver_gone(void) {
    expect_everything_submitted();
    EQUAL(step(&gpu), CUDA_ERROR_DEINITIALIZED);
}

CASE(exit_drains_before_the_driver_shuts_down) {
    atexit(expect_driver_gone);
    case_holds_work();
}

static void use_gpu_at_exit(void) {
    OK(step(&gpu));
    verify(&gpu);
}

CASE(exit_handlers_may_use_the_gpu) {
    OK(cuInit(0));
    atexit(use_gpu_at_exit);
    case_holds_work();
}

static void exit_now(void *unused) { exit(unused != NULL); }

CASE(exit_from_another_thread) {
    atexit(expect_everything_submitted);
    case_holds_work();
    start_thread(exit_now, NULL);
    pause();
}

CASE(exit_with_a_kernel_that_never_ends) {
    gpu = open_gpu(0);
    block_stream(&gpu);
    hold_work(&gpu);
}

static void expect_left_pending(const int *signals, size_t count) {
    case_holds_work();
    EQUAL(count_threads("apex-submit"), own_segment() != NULL);
    for (size_t i = 0; i < count; i++) {
        sigset_t set;
        sigemptyset(&set);
        sigaddset(&set, signals[i]);
        OK(pthread_sigmask(SIG_BLOCK, &set, NULL));
        /* A thread that had it unblocked would take it, and the process would die. */
        OK(kill(getpid(), signals[i]));
        usleep(1000);
        EQUAL(sigwaitinfo(&set, NULL), signals[i]);
    }
    verify(&gpu);
}

static pthread_t other_launcher;
static _Atomic bool is_exiting;

static void launch_until_exit(void *data) {
    const struct gpu *own = data;
    OK(cuCtxSetCurrent(own->context));
    while (!is_exiting)
        launch_empty(own);
}

static void join_other_launcher(void) {
    is_exiting = true;
    OK(pthread_join(other_launcher, NULL));
}

static struct code {
    uintptr_t start, bytes;
} shims_code, drivers_code;

static struct code code_of(const char *library) {
    struct code code = {0};
    char line[4096], *end;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "r-xp") && strstr(line, library)) {
            code.start = strtoull(line, &end, 16);
            code.bytes = strtoull(end + 1, NULL, 16) - code.start;
        }
    fclose(maps);
    return code;
}

/* Inside the driver, an exit could hang with no APEX too. The driver calls the shim's libc hooks.
 */
static void exit_if_outside_driver(int signal) {
    void *frames[16];
    int count = backtrace(frames, COUNT(frames));
    for (int i = 0; i < count; i++)
        if ((uintptr_t)frames[i] - drivers_code.start < drivers_code.bytes)
            return;
    /* This handler and the kernel's return come first. */
    if (signal && count > 2 && (uintptr_t)frames[2] - shims_code.start < shims_code.bytes) {
        if (arguments[0])
            cuCtxSynchronize();
        exit(0);
    }
}

/* Each run is interrupted at another of the shim's instructions. */
SCENE(exit_from_a_signal_handler) {
    sigset_t timer;
    case_holds_work();
    shims_code = code_of("libapex.so");
    drivers_code = code_of("libcuda.so");
    backtrace((void *[1]){0}, 1);
    sigemptyset(&timer);
    sigaddset(&timer, SIGPROF);
    OK(pthread_sigmask(SIG_BLOCK, &timer, NULL));
    other_launcher = start_thread(launch_until_exit, &gpu);
    OK(pthread_sigmask(SIG_UNBLOCK, &timer, NULL));
    atexit(join_other_launcher);
    signal(SIGPROF, exit_if_outside_driver);
    /* Raw calls, as these are in librt before glibc 2.34. */
    int clock;
    OK(syscall(SYS_timer_create, CLOCK_MONOTONIC,
               &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGPROF}, &clock));
    OK(syscall(SYS_timer_settime, clock, 0, &(struct itimerspec){{0, 200000}, {0, 2000000}}, NULL));
    for (;;)
        launch_empty(&gpu);
}

/* As Fortran programs do, which also list the raised flags when they stop. */
CASE(floating_point_traps_and_flags_are_the_programs, "APEX_LAG_US=1") {
    void *libm = open_library("libm.so.6", 0);
    int (*enable)(int) = dlsym(libm, "feenableexcept"), (*test)(int) = dlsym(libm, "fetestexcept");
    int (*clear)(int) = dlsym(libm, "feclearexcept");
    OK(clear(FE_ALL_EXCEPT));
    enable(FE_ALL_EXCEPT);
    gpu = open_gpu(0);
    for (int round = 0; round < 40; round++) {
        for (int i = 0; i < 200; i++)
            OK(step(&gpu));
        /* This one runs on the program's thread, and is sometimes timed there. */
        for (int i = 0; i < 200; i++)
            OK(cuLaunchKernel(gpu.empty, 1, 1, 1, 1, 1, 1, 0, CU_STREAM_PER_THREAD, NULL, NULL));
        usleep(3000);
    }
    hold_work(&gpu);
    verify(&gpu);
    EQUAL(test(FE_ALL_EXCEPT), 0);
}

CASE(the_thread_takes_no_signal) {
    const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGPIPE, SIGRTMIN};
    expect_left_pending(signals, COUNT(signals));
}

CASE(the_thread_takes_no_fault_that_is_sent) {
    const int signals[] = {SIGSEGV, SIGILL, SIGFPE, SIGBUS};
    expect_left_pending(signals, COUNT(signals));
}

void under_loader_lock(void) {
    hold_work(&gpu);
    verify(&gpu);
}

CASE(a_drain_under_the_loaders_lock) {
    case_holds_work();
    uint32_t before = gpu.steps;
    OK(dlclose(open_library("libcallback.so", 0)));
    EQUAL(gpu.steps - before, 2 * (HELD_LAUNCHES + 1));
}

static _Atomic bool is_frozen;

static void freeze(int signal) {
    for (is_frozen = signal;;)
        pause();
}

/* As if it waited for the loader's lock. Only SIGBUS can reach it. */
static void freeze_submit_thread(void) {
    pid_t thread;
    while (!(thread = sleeping_thread("apex-submit")))
        usleep(100);
    signal(SIGBUS, freeze);
    OK(syscall(SYS_tgkill, getpid(), thread, SIGBUS));
    while (!is_frozen)
        usleep(100);
}

CASE(the_draining_thread_submits_what_remains) {
    CUcontext current;
    gpu = open_gpu(0);
    if (own_segment())
        freeze_submit_thread();
    hold_work(&gpu);
    OK(cuCtxSetCurrent(NULL));
    verify(&gpu);
    OK(cuCtxGetCurrent(&current));
    CHECK(!current);
}
