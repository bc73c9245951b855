#include "reorder/trial.h"

#include "core/options.h"
#include "core/segment.h"
#include "core/time.h"
#include "driver/driver.h"
#include "reorder/reorder.h"

static const double SHARE_TO_BEAT = 0.95;

/* Two at a time, so that each graph is also timed when it follows itself. */
static bool is_branched(unsigned turn) { return turn / 2 % 2; }

void trial_free(struct trial *trial) {
    for (struct timing *timing = trial->timings; timing < trial->timings + TRIAL_LAUNCHES;
         timing++) {
        if (timing->before)
            driver.cuEventDestroy_v2(timing->before);
        if (timing->after)
            driver.cuEventDestroy_v2(timing->after);
        *timing = (struct timing){0};
    }
}

static void conclude(struct trial *trial, const struct plan *plan) {
    const uint64_t *best = trial->best_nanoseconds;
    bool is_kept = best[true] && (double)best[true] < SHARE_TO_BEAT * (double)best[false];
    trial->outcome = is_kept ? TRIAL_KEPT : TRIAL_LOST;
    trial_free(trial);
    struct apex_plan_times times = {best[false], best[true], is_kept};
    mail_send((struct apex_letter){.kind = APEX_LETTER_TIMES, .about = plan->question.number},
              &(struct iovec){&times, sizeof times}, 1);
    reorder_report(is_kept ? APEX_ACTIVE : APEX_NO_GAIN);
}

/* Whatever disturbs a launch only lengthens it, so the shortest counts. A launch costs its time on
 * the GPU or its call's, whichever is longer. */
static void collect(struct trial *trial) {
    /* Another thread may be capturing, and the query must not spoil that. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    for (; trial->collected < trial->started; trial->collected++) {
        const struct timing *timing = &trial->timings[trial->collected];
        float milliseconds = 0;
        CUresult result = driver.cuEventElapsedTime(&milliseconds, timing->before, timing->after);
        if (result == CUDA_ERROR_NOT_READY)
            break;
        uint64_t cost = larger((uint64_t)(milliseconds * 1e6),
                               timing->call_ticks * 1000 / ticks_in_microseconds(1));
        uint64_t *best = &trial->best_nanoseconds[is_branched(trial->collected)];
        if (result == CUDA_SUCCESS && (!*best || cost < *best))
            *best = cost;
    }
    driver.cuThreadExchangeStreamCaptureMode(&mode);
}

bool trial_before(struct trial *trial, const struct plan *plan, CUstream stream) {
    if (trial->outcome == TRIAL_RUNNING && options()->always_reorder) {
        trial->outcome = TRIAL_KEPT;
        reorder_report(APEX_ACTIVE);
    }
    if (trial->outcome == TRIAL_RUNNING && trial->started == TRIAL_LAUNCHES) {
        collect(trial);
        if (trial->collected == TRIAL_LAUNCHES)
            conclude(trial, plan);
    }
    if (trial->outcome != TRIAL_RUNNING || trial->started == TRIAL_LAUNCHES)
        return trial->outcome == TRIAL_KEPT;
    struct timing *timing = &trial->timings[trial->started];
    trial->is_timing = !driver.cuEventCreate(&timing->before, CU_EVENT_DEFAULT) &&
                       !driver.cuEventCreate(&timing->after, CU_EVENT_DEFAULT) &&
                       !driver.cuEventRecord(timing->before, stream);
    timing->call_ticks = ticks_now();
    return is_branched(trial->started++) && trial->is_timing;
}

/* A pair that was not recorded gives an error when it is read, and does not count. */
void trial_after(struct trial *trial, CUstream stream) {
    if (!trial->is_timing)
        return;
    struct timing *timing = &trial->timings[trial->started - 1];
    timing->call_ticks = excess(ticks_now(), timing->call_ticks);
    driver.cuEventRecord(timing->after, stream);
    trial->is_timing = false;
}
