/* Where the stubs arrive. */
#include <errno.h>

#include "base/life.h"
#include "calls/process.h"
#include "queue/exhaustion.h"
#include "queue/exit.h"
#include "queue/failure.h"
#include "state/activity.h"
#include "state/threads.h"

static inline int handle(struct entry *entry, word *args) {
    int result = entry->handle(entry, args);
    if (entry->may_start_work)
        activity_note_work();
    return result;
}

static COLD int dispatch_slowly(struct entry *entry, word *args) {
    /* These work before the driver has started. */
    if (entry->kind == CLASS_proc_address || entry->kind == CLASS_log_callback)
        return entry->handle(entry, args);
    if (self.is_submitting) {
        features_nested_call(entry);
        return call_queued(entry, args);
    }
    /* From a signal handler, usually on its way to exit: the state may be half written. */
    if (self.holds_lock) {
        /* The submitter may be waiting for the lock. */
        if (!queue_wait_unless_stuck(queue_tail(), STUCK_MICROSECONDS))
            exit_leave_interrupted_call();
        queue_wait(queue_tail());
        activity_note_work();
        return call_real(entry, args);
    }
    if (!process_is_running()) {
        /* cuBLAS may initialise the driver inside the call that creates its handle. */
        if (entry->kind == CLASS_init || entry->kind == CLASS_handle_create)
            return entry->handle(entry, args);
        if (!process_start())
            return call_real(entry, args);
    }
    if (self.watcher && entry->is_library)
        return call_real(entry, args);
    if (!self.slot)
        thread_register();
    if (self.watcher)
        self.watcher->note_call(entry, args);
    activity_enter_slowly();
    int result = handle(entry, args);
    activity_leave_slowly();
    return result;
}

/* The stub's own load of the target orders the entry's fields, but TSan cannot see assembly. */
static void acquire_entry(const struct entry *entry) {
    (void)__atomic_load_n(&entry->target, __ATOMIC_ACQUIRE);
}

USED_BY_STUBS __attribute__((noinline)) int dispatch(struct entry *entry, word *args) {
    acquire_entry(entry);
    if (unlikely(!thread_takes_fast_paths()))
        return dispatch_slowly(entry, args);
    unsigned depth = activity_enter();
    int result = handle(entry, args);
    activity_leave(depth);
    return result;
}

USED_BY_STUBS FLATTEN int dispatch_query(word first, word second, word third, struct entry *entry) {
    acquire_entry(entry);
    if (likely(thread_takes_fast_paths() && features_answer(entry, first, second, third)))
        return 0;
    return dispatch(entry, (word[REGISTER_WORDS]){first, second, third});
}

static int return_failure(void) { return PEEK(failure_error); }

/* For functions whose signature is not known. Returns where to jump. */
USED_BY_STUBS void *dispatch_before(struct entry *entry, word *registers) {
    acquire_entry(entry);
    if (self.is_submitting)
        features_nested_call(entry);
    if (self.is_submitting || self.holds_lock || process_is_forked() ||
        (self.watcher && entry->is_library))
        return entry->real;
    int saved_errno = errno;
    if (self.watcher)
        self.watcher->note_call(entry, registers);
    int error = entry->handle(entry, registers);
    errno = saved_errno;
    return error ? (void *)return_failure : entry->real;
}
