/* A job that sets SIGBUS up in some way, before or after it starts CUDA, and then meets one. It
 * prints all that it can see, for a comparison with a plain run. */
#include <fcntl.h>
#include <glob.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "gpu.h"

static sigjmp_buf recovery;
static char other_stack[1 << 16], *lost_page;

static bool is_blocked(int number) {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    return sigismember(&mask, number);
}

static void plain_handler(int number) {
    char here;
    printf("handled; blocked %d %d; on the other stack %d\n", is_blocked(number),
           is_blocked(SIGUSR1), (size_t)(&here - other_stack) < sizeof other_stack);
    siglongjmp(recovery, 1);
}

static void informed_handler(int number, siginfo_t *info, void *context) {
    printf("code %d; at the page %d; context %d\n", info->si_code, info->si_addr == lost_page,
           context != NULL);
    plain_handler(number);
}

static struct sigaction before_chaining;

/* As Python's faulthandler does. */
static void chaining_handler(int number) {
    puts("fatal error");
    sigaction(number, &before_chaining, NULL);
    raise(number);
}

static bool is(const char *word, const char *wanted) { return strcmp(word, wanted) == 0; }

static void show_action(void) {
    struct sigaction action;
    OK(sigaction(SIGBUS, NULL, &action));
    printf("default %d; ignored %d; flags %x\n", action.sa_handler == SIG_DFL,
           action.sa_handler == SIG_IGN,
           action.sa_flags & (SA_SIGINFO | SA_ONSTACK | SA_RESTART | SA_NODEFER | SA_RESETHAND));
}

static void set_up(const char *way) {
    struct sigaction informed = {.sa_sigaction = informed_handler,
                                 .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaddset(&informed.sa_mask, SIGUSR1);
    OK(sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL));
    if (is(way, "sigaction"))
        OK(sigaction(SIGBUS, &informed, NULL));
    if (is(way, "signal"))
        CHECK(signal(SIGBUS, plain_handler) == SIG_DFL);
    if (is(way, "once"))
        CHECK(__sysv_signal(SIGBUS, plain_handler) == SIG_DFL);
    if (is(way, "ignore"))
        CHECK(signal(SIGBUS, SIG_IGN) == SIG_DFL);
    if (is(way, "chain"))
        OK(sigaction(SIGBUS,
                     &(struct sigaction){.sa_handler = chaining_handler, .sa_flags = SA_NODEFER},
                     &before_chaining));
}

/* Python's subprocess resets every handler in a child that shares its memory. */
static void start_children(void) {
    pid_t child = vfork();
    if (!child)
        _exit(signal(SIGBUS, SIG_DFL) == SIG_ERR);
    wait_for_success(child);
    if (!(child = fork())) {
        show_action();
        _exit(0);
    }
    wait_for_success(child);
}

static void cut_segments(void) {
    char pattern[4096];
    glob_t found;
    snprintf(pattern, sizeof pattern, "%s/*/*.apex", getenv("APEX_DIR"));
    EQUAL(glob(pattern, 0, NULL, &found) == 0, own_segment() != NULL);
    for (size_t i = 0; i < found.gl_pathc; i++)
        OK(truncate(found.gl_pathv[i], 0));
    globfree(&found);
}

static void step_and_verify(struct gpu *gpu) {
    for (int i = 0; i < HELD_LAUNCHES; i++)
        OK(step(gpu));
    verify(gpu);
}

/* Arguments: the way, "before" or "after", and "fault" or "sent". */
SCENE(meets_bus_errors) {
    OK(setrlimit(RLIMIT_CORE, &(struct rlimit){0}));
    lost_page = mmap(NULL, 1, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
    if (is(arguments[1], "before"))
        set_up(arguments[0]);
    struct gpu gpu = open_gpu(0);
    if (is(arguments[1], "after"))
        set_up(arguments[0]);
    start_children();
    cut_segments();
    step_and_verify(&gpu);
    puts("computed");
    for (volatile int turn = 0; turn < 2; turn++) {
        show_action();
        if (sigsetjmp(recovery, 1))
            continue;
        if (is(arguments[2], "fault"))
            (void)*(volatile char *)lost_page;
        else
            kill(getpid(), SIGBUS);
    }
}

static void work_with_signals_blocked(void *unused) {
    (void)unused;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    struct gpu gpu = open_gpu(0);
    cut_segments();
    step_and_verify(&gpu);
}

/* With an argument, the thread is not the one that starts CUDA. */
SCENE(blocks_every_signal) {
    if (arguments[0])
        open_gpu(0);
    in_thread(work_with_signals_blocked, NULL);
}

SCENE(is_cut_with_work_queued) {
    struct gpu gpu = open_gpu(0);
    hold_work(&gpu);
    cut_segments();
    while (__atomic_load_n(gpu.word, __ATOMIC_ACQUIRE) != gpu.expected)
        usleep(1000);
}
