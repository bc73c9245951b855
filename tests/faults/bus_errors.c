/* A job that sets SIGBUS up in some way, before or after it starts CUDA, and then meets one. It
 * prints all that it can see, for a comparison with a plain run. */
#include <fcntl.h>
#include <glob.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "gpu.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
sighandler_t bsd_signal(int, sighandler_t);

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
    printf("default %d; ignored %d; blocked %d; flags %x\n", action.sa_handler == SIG_DFL,
           action.sa_handler == SIG_IGN, is_blocked(SIGBUS),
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
    if (is(way, "older")) {
        CHECK(bsd_signal(SIGBUS, plain_handler) == SIG_DFL);
        CHECK(sysv_signal(SIGBUS, SIG_DFL) == plain_handler);
        CHECK(ssignal(SIGBUS, SIG_DFL) == SIG_DFL);
        CHECK(sigset(SIGBUS, SIG_HOLD) == SIG_DFL && is_blocked(SIGBUS));
        CHECK(sigset(SIGBUS, plain_handler) == SIG_HOLD);
        OK(siginterrupt(SIGBUS, 0));
    }
    if (is(way, "ignore_a_while")) {
        OK(sigignore(SIGBUS));
        CHECK(signal(SIGBUS, SIG_DFL) == SIG_IGN);
    }
    if (is(way, "looked_up"))
        OK(((__typeof__(sigaction) *)dlsym(RTLD_NEXT, "sigaction"))(SIGBUS, &informed, NULL));
    if (is(way, "block"))
        OK(sighold(SIGBUS));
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
    char *show[] = {"/proc/self/exe", "shows_its_action", NULL};
    OK(posix_spawn(&child, *show, NULL, NULL, show, environ));
    wait_for_success(child);
    if (!(child = vfork()))
        _exit(execv(*show, show));
    wait_for_success(child);
}

SCENE(shows_its_action) { show_action(); }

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
    hold_work(&gpu);
    start_children();
    /* Then nothing can take the fault. */
    if (!is(arguments[0], "ignore") && !is(arguments[0], "block"))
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

static pthread_t handling_thread;
static _Atomic bool is_handled;

static void note_thread(int number) { is_handled = number && pthread_self() == handling_thread; }

static void handle_here(void *unused) {
    (void)unused;
    handling_thread = pthread_self();
    OK(sigrelse(SIGBUS));
    while (!is_handled)
        usleep(1000);
}

/* Arguments: "before" or "after", and how the signal is then taken. */
SCENE(blocks_bus_errors) {
    OK(setrlimit(RLIMIT_CORE, &(struct rlimit){0}));
    sigset_t all, none;
    sigfillset(&all);
    sigdelset(&all, SIGALRM);
    sigemptyset(&none);
    if (is(arguments[0], "before"))
        OK(sigprocmask(SIG_BLOCK, &all, NULL));
    struct gpu gpu = open_gpu(0);
    hold_work(&gpu);
    verify(&gpu);
    show_action();
    OK(sigprocmask(SIG_BLOCK, &all, NULL));
    if (is(arguments[1], "thread"))
        signal(SIGBUS, note_thread);
    OK(kill(getpid(), SIGBUS));
    usleep(20000);
    puts("sent");
    siginfo_t info;
    if (is(arguments[1], "wait"))
        CHECK(sigwaitinfo(&all, &info) == SIGBUS && info.si_code == SI_USER &&
              info.si_pid == getpid());
    if (is(arguments[1], "thread"))
        in_thread(handle_here, NULL);
    if (is(arguments[1], "suspend"))
        sigsuspend(&none);
    step_and_verify(&gpu);
}

SCENE(is_cut_with_work_queued) {
    struct gpu gpu = open_gpu(0);
    hold_work(&gpu);
    cut_segments();
    while (__atomic_load_n(gpu.word, __ATOMIC_ACQUIRE) != gpu.expected)
        usleep(1000);
}
