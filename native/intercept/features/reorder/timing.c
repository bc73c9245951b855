#include "features/reorder/timing.h"

#include "base/time.h"
#include "features/reorder/reorder.h"
#include "state/driver.h"

static const double SHARE_TO_BEAT = 0.95;

/* Two at a time, so that each graph is also timed when it follows itself. */
static bool is_branched(unsigned turn) { return turn / 2 % 2; }

void comparison_free(struct comparison *comparison) {
    for (struct timed_launch *timing = comparison->launches;
         timing < comparison->launches + COMPARED_LAUNCHES; timing++) {
        if (timing->before)
            driver.cuEventDestroy_v2(timing->before);
        if (timing->after)
            driver.cuEventDestroy_v2(timing->after);
        *timing = (struct timed_launch){0};
    }
}

static void conclude(struct comparison *comparison, const struct plan *plan) {
    const uint64_t *best = comparison->best_nanoseconds;
    bool is_kept = best[true] && (double)best[true] < SHARE_TO_BEAT * (double)best[false];
    comparison->outcome = is_kept ? PLAN_IS_FASTER : PLAN_IS_SLOWER;
    comparison_free(comparison);
    struct apex_plan_times times = {best[false], best[true], is_kept};
    message_send((struct apex_message){.kind = APEX_MESSAGE_TIMES, .about = plan->question.number},
                 &(struct iovec){&times, sizeof times}, 1);
    reorder_report(is_kept ? APEX_ACTIVE : APEX_NO_GAIN);
}

/* Whatever disturbs a launch only lengthens it, so the shortest counts. A launch costs its time on
 * the GPU or its call's, whichever is longer. */
static void collect(struct comparison *comparison) {
    /* Another thread may be capturing, and the query must not spoil that. */
    CUstreamCaptureMode mode = capture_mode_exchange(CU_STREAM_CAPTURE_MODE_RELAXED);
    for (; comparison->collected < comparison->started; comparison->collected++) {
        const struct timed_launch *timing = &comparison->launches[comparison->collected];
        float milliseconds = 0;
        CUresult result = driver.cuEventElapsedTime(&milliseconds, timing->before, timing->after);
        if (result == CUDA_ERROR_NOT_READY)
            break;
        uint64_t cost = larger((uint64_t)(milliseconds * 1e6),
                               timing->call_ticks * 1000 / ticks_in_microseconds(1));
        uint64_t *best = &comparison->best_nanoseconds[is_branched(comparison->collected)];
        if (result == CUDA_SUCCESS && (!*best || cost < *best))
            *best = cost;
    }
    capture_mode_exchange(mode);
}

bool comparison_before(struct comparison *comparison, const struct plan *plan, CUstream stream) {
    if (comparison->outcome == PLAN_IS_BEING_TIMED && reorder_keeps_every_plan) {
        comparison->outcome = PLAN_IS_FASTER;
        reorder_report(APEX_ACTIVE);
    }
    if (comparison->outcome == PLAN_IS_BEING_TIMED && comparison->started == COMPARED_LAUNCHES) {
        collect(comparison);
        if (comparison->collected == COMPARED_LAUNCHES)
            conclude(comparison, plan);
    }
    if (comparison->outcome != PLAN_IS_BEING_TIMED || comparison->started == COMPARED_LAUNCHES)
        return comparison->outcome == PLAN_IS_FASTER;
    struct timed_launch *timing = &comparison->launches[comparison->started];
    comparison->is_timing = !driver.cuEventCreate(&timing->before, CU_EVENT_DEFAULT) &&
                            !driver.cuEventCreate(&timing->after, CU_EVENT_DEFAULT) &&
                            !driver.cuEventRecord(timing->before, stream);
    timing->call_ticks = ticks_now();
    return is_branched(comparison->started++) && comparison->is_timing;
}

/* A pair that was not recorded gives an error when it is read, and does not count. */
void comparison_after(struct comparison *comparison, CUstream stream) {
    if (!comparison->is_timing)
        return;
    struct timed_launch *timing = &comparison->launches[comparison->started - 1];
    timing->call_ticks = excess(ticks_now(), timing->call_ticks);
    driver.cuEventRecord(timing->after, stream);
    comparison->is_timing = false;
}
