#include "queue/drain.h"

#include "base/lock.h"
#include "queue/queue.h"
#include "state/driver.h"

static bool is_ordered_after_queue(struct order order) {
    if (order.scope == AFTER_EVERYTHING)
        return true;
    if (order.scope == AFTER_NOTHING)
        return false;
    lock();
    struct target target = queue_target();
    unlock();
    if (order.scope == AFTER_CONTEXT)
        return target.context == (order.handle ? order.handle : current_context());
    return stream_is_ordered_after(order.handle, target);
}

__attribute__((noinline)) bool drain_for(struct order order) {
    uint64_t tail = queue_tail();
    if (likely(!queue_is_pending(tail)))
        return true;
    queue_wait(order.position);
    if (order.scope == WITHOUT_DRAIN)
        return true;
    /* Without APEX this thread would still be inside the call that it queued. */
    queue_wait(self.last_queued);
    if (!queue_is_pending(tail))
        return true;
    if (is_ordered_after_queue(order)) {
        queue_wait(tail);
        return true;
    }
    return queue_wait_unless_stuck(tail, STUCK_MICROSECONDS);
}
