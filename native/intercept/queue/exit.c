#include "queue/exit.h"

#include <stdlib.h>

#include "base/life.h"
#include "base/lock.h"
#include "loader/libc.h"
#include "queue/gate.h"
#include "queue/gpu_time.h"
#include "queue/queue.h"
#include "state/contexts.h"

enum { EXIT_PATIENCE_MICROSECONDS = 2000000, MAX_EXIT_HANDLERS = 16384 };

void exit_leave_interrupted_call(void) {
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
USED_BY_STUBS void exit_process(int status) {
    exit_leave_interrupted_call();
    LIBC(exit)(status);
}

void exit_drain(void) {
    if (!process_is_running())
        return;
    exit_leave_interrupted_call();
    gpu_time_stop();
    lock();
    gate_close(APEX_EXITING);
    contexts_outdate();
    unlock();
    static bool has_paused;
    if (!__atomic_exchange_n(&has_paused, true, __ATOMIC_RELAXED))
        contexts_pause_uses();
    queue_wait(self.last_queued);
    /* Another thread's work may be stuck behind a kernel that will never finish. */
    if (!queue_wait_unless_stuck(queue_tail(), EXIT_PATIENCE_MICROSECONDS))
        queue_abandon();
}

void exit_drain_first(void) {
    static unsigned registered;
    if (PEEK(registered) < MAX_EXIT_HANDLERS && atexit(exit_drain) == 0)
        ADD(registered, 1);
}
