#include "loader/guard.h"

#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/hooks.h"
#include "base/lock.h"
#include "loader/libc.h"

/* Programs still call sigset, sigignore and siginterrupt. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static bool (*repair_fault)(const void *address);
static pid_t guarded_pid;
static struct spinlock choosing;
static struct sigaction programs_choice;
static __thread bool holds_choice;
static __thread bool is_own_thread;

static void set_action(const struct sigaction *action) { LIBC(sigaction)(SIGBUS, action, NULL); }

static struct sigaction current_action(void) {
    struct sigaction action = {0};
    LIBC(sigaction)(SIGBUS, NULL, &action);
    return action;
}

static bool has_handler(const struct sigaction *action) {
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

/* A child of vfork shares this memory, but has signal actions of its own. */
static bool is_guarded_process(void) { return PEEK(guarded_pid) == getpid(); }

/* Returns whether it was blocked. */
static bool mask_bus_error(int how) {
    sigset_t bus_error, before;
    sigemptyset(&bus_error);
    sigaddset(&bus_error, SIGBUS);
    pthread_sigmask(how, &bus_error, &before);
    return sigismember(&before, SIGBUS);
}

static void lock_choice(sigset_t *mask) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, mask);
    spin_lock(&choosing);
    holds_choice = true;
}

static void unlock_choice(const sigset_t *mask) {
    holds_choice = false;
    spin_unlock(&choosing);
    pthread_sigmask(SIG_SETMASK, mask, NULL);
}

static struct sigaction take_programs_choice(void) {
    if (!is_guarded_process())
        return programs_choice;
    sigset_t mask;
    lock_choice(&mask);
    struct sigaction choice = programs_choice;
    if (has_handler(&choice) && choice.sa_flags & SA_RESETHAND)
        programs_choice.sa_handler = SIG_DFL;
    unlock_choice(&mask);
    return choice;
}

/* Sent again with its own details, so that a core file shows the fault and not this. */
static void die_on_return(siginfo_t *info, ucontext_t *context) {
    set_action(&(struct sigaction){.sa_handler = SIG_DFL});
    mask_bus_error(SIG_BLOCK);
    /* sigsuspend and its like would put back a mask that blocks it. */
    sigdelset(&context->uc_sigmask, SIGBUS);
    if (syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), SIGBUS, info) != 0)
        (void)raise(SIGBUS);
}

/* The program has come to block the signal since this thread started, so this thread does too. The
 * kernel keeps a sender's details only if a thread names itself, and still signals the process. */
static void leave_to_program(siginfo_t *info, ucontext_t *context) {
    mask_bus_error(SIG_BLOCK);
    sigaddset(&context->uc_sigmask, SIGBUS);
    if (syscall(SYS_rt_sigqueueinfo, syscall(SYS_gettid), SIGBUS, info) != 0)
        kill(getpid(), SIGBUS);
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    int saved_errno = errno;
    bool is_repaired = info->si_code == BUS_ADRERR && repair_fault(info->si_addr);
    errno = saved_errno;
    if (is_repaired)
        return;
    bool is_for_process = info->si_code <= 0 && info->si_code != SI_TKILL;
    if (is_own_thread && is_for_process) {
        leave_to_program(info, context);
        errno = saved_errno;
        return;
    }
    struct sigaction choice = take_programs_choice();
    if (!has_handler(&choice))
        die_on_return(info, context);
    else if (choice.sa_flags & SA_SIGINFO)
        choice.sa_sigaction(number, info, context);
    else
        choice.sa_handler(number);
}

/* The program's handler keeps its mask and its stack, as the guard takes them over. An ignored
 * signal is left so, as it interrupts no call and stays ignored after exec. */
static void stand_guard(void) {
    struct sigaction action = current_action();
    if (action.sa_sigaction == on_bus_error || action.sa_handler == SIG_IGN)
        return;
    programs_choice = action;
    int flags = has_handler(&action) ? action.sa_flags : SA_ONSTACK | SA_RESTART;
    action.sa_flags = (int)((unsigned)flags & ~SA_RESETHAND) | SA_SIGINFO;
    action.sa_sigaction = on_bus_error;
    set_action(&action);
}

/* False if code that got past the exports below has taken the signal. It may chain to the guard,
 * so the guard must never chain to it. */
static bool stand_down(void) {
    struct sigaction action = current_action();
    if (action.sa_sigaction == on_bus_error)
        set_action(&programs_choice);
    return action.sa_sigaction == on_bus_error || !has_handler(&action);
}

void guard_start(bool (*repair)(const void *address)) {
    sigset_t mask;
    lock_choice(&mask);
    repair_fault = repair;
    POKE(guarded_pid, getpid());
    stand_guard();
    unlock_choice(&mask);
}

void guard_own_thread(void) {
    is_own_thread = true;
    if (PEEK(guarded_pid))
        mask_bus_error(SIG_UNBLOCK);
}

void guard_after_fork(void) {
    if (guarded_pid)
        stand_down();
    guarded_pid = 0;
}

/* The program's own call runs with its last choice back in place, so it never sees the guard. */
struct change {
    bool is_locked, may_stand;
    sigset_t mask;
};

static void change_begins(struct change *change, int number) {
    change->is_locked = false;
    /* The next interposer's signal() may call sigaction(). */
    if (number != SIGBUS || !PEEK(guarded_pid) || holds_choice)
        return;
    change->is_locked = is_guarded_process();
    if (change->is_locked)
        lock_choice(&change->mask);
    change->may_stand = stand_down();
}

static void change_ends(const struct change *change) {
    if (!change->is_locked)
        return;
    if (change->may_stand)
        stand_guard();
    unlock_choice(&change->mask);
}

USED_BY_STUBS int guard_sigaction(int number, const struct sigaction *action,
                                  struct sigaction *old) {
    struct change change;
    change_begins(&change, number);
    int result = LIBC(sigaction)(number, action, old);
    change_ends(&change);
    return result;
}

static sighandler_t set_handler(__typeof__(signal) *setter, int number, sighandler_t handler) {
    struct change change;
    change_begins(&change, number);
    sighandler_t old = setter(number, handler);
    change_ends(&change);
    return old;
}

USED_BY_STUBS sighandler_t guard_signal(int number, sighandler_t handler) {
    return set_handler(LIBC(signal), number, handler);
}

/* What `signal` means in strict ISO C. */
USED_BY_STUBS sighandler_t guard_sysv_signal(int number, sighandler_t handler) {
    return set_handler(LIBC(__sysv_signal), number, handler);
}

/* It changes the mask too, which cannot be done under the lock. */
USED_BY_STUBS sighandler_t guard_sigset(int number, sighandler_t handler) {
    if (number != SIGBUS || !PEEK(guarded_pid))
        return LIBC(sigset)(number, handler);
    struct sigaction action = {.sa_handler = handler}, old;
    if (guard_sigaction(SIGBUS, handler == SIG_HOLD ? NULL : &action, &old) != 0)
        return SIG_ERR;
    return mask_bus_error(handler == SIG_HOLD ? SIG_BLOCK : SIG_UNBLOCK) ? SIG_HOLD
                                                                         : old.sa_handler;
}

USED_BY_STUBS int guard_sigignore(int number) {
    struct change change;
    change_begins(&change, number);
    int result = LIBC(sigignore)(number);
    change_ends(&change);
    return result;
}

USED_BY_STUBS int guard_siginterrupt(int number, int interrupts) {
    struct change change;
    change_begins(&change, number);
    int result = LIBC(siginterrupt)(number, interrupts);
    change_ends(&change);
    return result;
}
