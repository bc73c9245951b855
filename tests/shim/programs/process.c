/* fork, exec, exit, signals and the loader's lock. */
#include <signal.h>

#include "gpu.h"

static struct gpu gpu;

CASE(a_forked_child_abandons_the_queue) {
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

CASE(the_thread_takes_no_signal) {
    case_holds_work();
    EQUAL(count_threads("apex-submit"), own_segment() != NULL);
    const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGPIPE, SIGRTMIN};
    for (size_t i = 0; i < COUNT(signals); i++) {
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
