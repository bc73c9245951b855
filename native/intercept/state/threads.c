#include "state/threads.h"

#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "loader/guard.h"
#include "record/segment.h"
#include "state/activity.h"

/* Kept apart from the segment, whose contents are never trusted. */
static bool slot_is_taken[APEX_MAX_THREADS];
static struct apex_thread overflow_slot;
static pthread_key_t exit_key;
static bool has_exit_key;

static void release_slot(void *unused) {
    (void)unused;
    if (!self.slot)
        return;
    POKE(segment->threads[self.slot_index].tid, 0);
    self.slot = &overflow_slot;
    /* It may have been cancelled inside a call. */
    activity_leave(0);
    self.depth = NULL;
    /* The slot's next owner writes after this one has stopped. */
    __atomic_store_n(&slot_is_taken[self.slot_index], false, __ATOMIC_RELEASE);
}

static void create_exit_key(void) {
    has_exit_key = pthread_key_create(&exit_key, release_slot) == 0;
}

COLD void thread_register(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_exit_key);
    self.slot = &overflow_slot;
    self.tid = (int)syscall(SYS_gettid);
    self.slot_index = APEX_MAX_THREADS - 1;
    for (unsigned i = 0; has_exit_key && i < APEX_MAX_THREADS; i++) {
        if (__atomic_exchange_n(&slot_is_taken[i], true, __ATOMIC_ACQUIRE))
            continue;
        self.slot = &segment->threads[i];
        self.slot_index = (uint16_t)i;
        self.depth = activity_depth_of_slot(i);
        POKE(self.slot->tid, (uint32_t)self.tid);
        pthread_setspecific(exit_key, self.slot);
        return;
    }
}

static void *run_guarded(void *run) {
    guard_own_thread();
    return ((void *(*)(void *))run)(NULL);
}

bool thread_start(void *(*run)(void *), const char *name) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    pthread_t thread;
    /* A program that blocks SIGBUS may be waiting for one. */
    void *(*first)(void *) = sigismember(&before, SIGBUS) ? run : run_guarded;
    bool has_started = pthread_create(&thread, NULL, first, (void *)run) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started) {
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    return has_started;
}
