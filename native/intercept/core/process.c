#include "core/process.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/call.h"
#include "core/floats.h"
#include "core/gate.h"
#include "core/lock.h"
#include "core/observers.h"
#include "core/options.h"
#include "core/segment.h"
#include "core/time.h"
#include "driver/contexts.h"
#include "driver/driver.h"
#include "driver/gpu_time.h"
#include "host/host.h"
#include "loader/binding.h"
#include "loader/libc.h"
#include "loader/loading.h"
#include "pool/arenas.h"

enum { EXIT_PATIENCE_MICROSECONDS = 2000000, MAX_EXIT_HANDLERS = 16384 };

static enum { WAITING, STARTING, RUNNING, FORKED } state;
static __thread bool is_starting __attribute__((tls_model("initial-exec")));

/* Acquire: everything that start() set up is visible. */
bool process_is_running(void) { return __atomic_load_n(&state, __ATOMIC_ACQUIRE) == RUNNING; }
bool process_is_forked(void) { return PEEK(state) == FORKED; }

void process_leave_interrupted_call(void) {
    if (!process_is_running() || self.has_abandoned_locks)
        return;
    if (spin_is_mine(&state_lock))
        queue_undo_reservation();
    locks_abandon();
    if (self.is_submitting)
        queue_abandon_submitting();
}

/* An exit handler of the program's may come before APEX's, and wait for a thread that needs a lock.
 */
USED_BY_STUBS void process_exit(int status) {
    process_leave_interrupted_call();
    LIBC(exit)(status);
}

static void drain_at_exit(void) {
    if (!process_is_running())
        return;
    process_leave_interrupted_call();
    gpu_time_stop();
    lock();
    gate_close(APEX_EXITING);
    contexts_outdate();
    unlock();
    arenas_close();
    queue_wait(self.last_queued);
    /* Another thread's work may be stuck behind a kernel that will never finish. */
    if (!queue_wait_unless_stuck(queue_tail(), EXIT_PATIENCE_MICROSECONDS))
        queue_abandon();
}

void process_drain_first_at_exit(void) {
    static unsigned registered;
    if (PEEK(registered) < MAX_EXIT_HANDLERS && atexit(drain_at_exit) == 0)
        ADD(registered, 1);
}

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
    gate_start();
    judge_start();
    if (feature_is_wanted(APEX_MALLOC))
        host_report_allocator();
    if (driver.version < MIN_DRIVER_VERSION)
        step_aside(APEX_SUBMIT, APEX_OLD_DRIVER, "");
    for (unsigned feature = 0; feature < APEX_FEATURE_COUNT; feature++) {
        const char *missing = driver_find_missing_function(feature);
        if (missing)
            step_aside(feature, APEX_MISSING_FUNCTION, missing);
    }
    if (!driver_can_time_kernels() || !options()->features)
        gpu_time_stop();
    observers_check_environment();
    observers_check_tracer();
    segment_publish();
    fault_in_code();
}

bool process_start(void) {
    if (is_starting || process_is_forked() || !driver_is_initialised())
        return false;
    int saved_errno = errno;
    is_starting = true;
    loading_keep(binding_driver_symbol("cuInit"));
    __typeof__(state) expected = WAITING;
    if (__atomic_compare_exchange_n(&state, &expected, STARTING, false, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED)) {
        driver_load();
        struct float_state floats = floats_hold();
        start();
        floats_restore(floats);
        __atomic_store_n(&state, RUNNING, __ATOMIC_RELEASE);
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
    if (state == WAITING)
        return;
    state = FORKED;
    self.slot = NULL;
    self.depth = NULL;
    self.light_entry = NULL;
    queue_abandon();
    segment_after_fork();
}

__attribute__((constructor)) static void at_load(void) {
    if (libc_is_glibc())
        pthread_atfork(NULL, NULL, in_forked_child);
}

__attribute__((destructor)) static void at_unload(void) {
    drain_at_exit();
    if (process_is_running())
        segment_at_exit();
}
