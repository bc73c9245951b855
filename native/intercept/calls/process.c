#include "calls/process.h"

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "base/floats.h"
#include "base/life.h"
#include "base/lock.h"
#include "base/options.h"
#include "base/time.h"
#include "calls/handlers.h"
#include "loader/binding.h"
#include "loader/guard.h"
#include "loader/libc.h"
#include "loader/loading.h"
#include "queue/exit.h"
#include "queue/gpu_time.h"
#include "queue/observers.h"
#include "queue/payoff.h"
#include "queue/queue.h"
#include "record/segment.h"
#include "state/driver.h"
#include "state/identity.h"

static __thread bool is_starting;

/* The child should not inherit a lock that only the submit thread, which it lacks, could free.
 * Another library's fork handler may have stopped that thread, so this does not insist. */
static void before_fork(void) {
    if (process_is_running() && !self.is_submitting && !self.holds_lock)
        queue_wait_unless_stuck(queue_tail(), STUCK_MICROSECONDS);
}

/* Otherwise the first launches would pay for the page faults. */
static void fault_in_code(void) {
    struct object shim = object_of(object_shim_map());
    const ElfW(Phdr) *code = object_segment_at(&shim, (void *)fault_in_code);
    for (size_t offset = 0; code && offset < code->p_filesz; offset += (size_t)getpagesize())
        (void)*(const volatile char *)as_pointer(shim.base + code->p_vaddr + offset);
}

static COLD void start(void) {
    /* Registered after the driver's own, so that it runs before. */
    pthread_atfork(before_fork, NULL, NULL);
    time_calibrate();
    features_start();
    payoff_start();
    if (driver_lacks(EVENT_FUNCTIONS, (char[MAX_FUNCTION_NAME]){0}) || !options()->features)
        gpu_time_stop();
    observers_check_environment();
    observers_check_tracer();
    identity_describe(&segment->identity);
    guard_start(segment_leave_file);
    segment_publish();
    fault_in_code();
}

bool process_start(void) {
    if (is_starting || process_is_forked() || !driver_is_initialised())
        return false;
    int saved_errno = errno;
    is_starting = true;
    loading_keep(binding_driver_symbol("cuInit"));
    enum life expected = LIFE_WAITING;
    if (__atomic_compare_exchange_n(&life, &expected, LIFE_STARTING, false, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED)) {
        driver_load();
        struct float_state floats = floats_hold();
        start();
        floats_restore(floats);
        __atomic_store_n(&life, LIFE_RUNNING, __ATOMIC_RELEASE);
    }
    for (unsigned rounds = 0; !process_is_running();)
        back_off(&rounds);
    is_starting = false;
    errno = saved_errno;
    return true;
}

int on_init(struct entry *entry, word *args) {
    int result = call_real(entry, args);
    if (result == CUDA_SUCCESS && !process_is_running())
        process_start();
    return result;
}

static void in_forked_child(void) {
    entries_after_fork();
    state_lock = (struct spinlock){0};
    if (life == LIFE_WAITING)
        return;
    life = LIFE_FORKED;
    self.slot = NULL;
    self.depth = NULL;
    queue_abandon();
    segment_after_fork();
    guard_after_fork();
}

__attribute__((constructor)) static void at_load(void) {
    if (libc_is_glibc())
        pthread_atfork(NULL, NULL, in_forked_child);
}

__attribute__((destructor)) static void at_unload(void) {
    exit_drain();
    if (process_is_running())
        segment_at_exit();
}
