/* An experiment times whole rounds of the program's loop without the window, with it, and without
 * it again. It never waits: each phase ends at the first launch that finds its events complete. */
#include "features/memory/l2.h"

#include <stdio.h>
#include <string.h>

#include "base/lock.h"
#include "base/options.h"
#include "base/time.h"
#include "calls/handlers.h"
#include "features/memory/arenas.h"
#include "features/memory/l2_survey.h"
#include "queue/drain.h"
#include "record/segment.h"
#include "record/status.h"
#include "state/contexts.h"
#include "state/driver.h"

enum { WARM_UP_LAUNCHES = 12, MIN_TIMED_LAUNCHES = 120 };
enum { FIRST_REST = 250000, LONGEST_REST = 300000000, REST_WHEN_KEPT = 30000000 }; /* µs */
/* Shorter kernels wait for their launches, and would lose more with `batch` than they could gain.
 */
static const double MIN_LAUNCH_MILLISECONDS = 0.02;
static const double MIN_GAIN = 1.03;

/* Some GPUs keep a line once in each half of the cache, so both sizes of set-aside are tried. */
enum phase { RESTING, SURVEY, SETTLE_FIRST, BEFORE, TIGHT, ROOMY, SETTLE_AGAIN, AFTER, PHASES };

static bool has_changed_policy;
static struct spinlock experiment_lock;
static struct {
    enum phase phase;
    word context_id;
    CUstream stream;
    CUevent begin, end;
    unsigned launches, elsewhere; /* in this phase: on the stream, and on others */
    unsigned survey_length;
    struct loop timed;  /* what each phase must have timed */
    uint32_t signature; /* of what this one has */
    uint64_t rest, rest_until;
    struct survey survey;
    struct candidate buffer;
    float milliseconds[PHASES];
    bool has_window, has_set_aside;
    size_t former_set_aside;
} experiment;

static void report(enum apex_reason reason, const char *detail) {
    lock();
    feature_report(APEX_L2, reason, detail);
    unlock();
}

static int set_window(CUdeviceptr address, size_t bytes) {
    CUstreamAttrValue value = {
        .accessPolicyWindow = {as_pointer(address), bytes, bytes ? 1.0F : 0.0F,
                               bytes ? CU_ACCESS_PROPERTY_PERSISTING : CU_ACCESS_PROPERTY_NORMAL,
                               CU_ACCESS_PROPERTY_NORMAL}};
    drain_for(ORDER(AFTER_CONTEXT));
    int error = driver.cuStreamSetAttribute(experiment.stream,
                                            CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW, &value);
    experiment.has_window = bytes && !error;
    POKE(segment->counters.l2_window_bytes, experiment.has_window ? bytes : 0);
    return error;
}

static int apply(enum phase phase) {
    /* A graph's kernels would not inherit the window. */
    if (!has_stepped_aside(APEX_BATCH))
        step_aside(APEX_BATCH, APEX_UNUSUAL_CALL, "l2 has given a stream a cache policy");
    if (!experiment.has_set_aside) {
        int error =
            driver.cuCtxGetLimit(&experiment.former_set_aside, CU_LIMIT_PERSISTING_L2_CACHE_SIZE);
        if (error)
            return error;
    }
    experiment.has_set_aside = true;
    int error = set_window(experiment.buffer.address, experiment.buffer.bytes);
    return error ? error
                 : (int)driver.cuCtxSetLimit(CU_LIMIT_PERSISTING_L2_CACHE_SIZE,
                                             phase == TIGHT ? experiment.buffer.bytes
                                                            : experiment.survey.largest_bytes);
}

static void withdraw(void) {
    if (experiment.has_window)
        set_window(0, 0);
    if (experiment.has_set_aside) {
        driver.cuCtxSetLimit(CU_LIMIT_PERSISTING_L2_CACHE_SIZE, experiment.former_set_aside);
        driver.cuCtxResetPersistingL2Cache();
    }
    experiment.has_set_aside = false;
}

static void enter(enum phase phase) {
    experiment.phase = phase;
    experiment.launches = experiment.elsewhere = experiment.signature = 0;
}

static void rest_for(uint64_t microseconds) {
    experiment.rest_until = ticks_now() + ticks_in_microseconds(microseconds);
    enter(RESTING);
}

static void reject(enum apex_reason reason, const char *detail) {
    withdraw();
    report(reason, detail);
    experiment.rest = smaller(larger(4 * experiment.rest, FIRST_REST), LONGEST_REST);
    rest_for(experiment.rest);
}

static void give_up(enum apex_reason reason, const char *detail) {
    withdraw();
    step_aside(APEX_L2, reason, detail);
}

static size_t device_limit(CUdevice_attribute attribute) {
    int value = 0;
    driver.cuDeviceGetAttribute(&value, attribute, current_device());
    return value > 0 ? (size_t)value : 0;
}

static void begin_survey(CUstream stream) {
    if (!experiment.has_window)
        experiment.stream = stream;
    experiment.survey.launches = experiment.survey.count = 0;
    experiment.survey.largest_bytes =
        smaller(device_limit(CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE),
                device_limit(CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE));
    experiment.survey_length = larger(experiment.survey_length, SHORTEST_SURVEY);
    enter(SURVEY);
    if (!experiment.survey.largest_bytes)
        give_up(APEX_UNSUPPORTED, "");
}

/* False, having ended the experiment, if the survey is as long as it can be. */
static bool lengthen_survey(void) {
    bool can_grow = experiment.survey_length < LONGEST_SURVEY;
    experiment.survey_length = can_grow ? 2 * experiment.survey_length : SHORTEST_SURVEY;
    if (!can_grow)
        reject(APEX_NO_GAIN, "the launches do not repeat, so they cannot be compared");
    return can_grow;
}

static void conclude_survey(void) {
    struct loop loop = survey_loop(&experiment.survey);
    if (!loop.launches) {
        lengthen_survey();
        return;
    }
    const struct candidate *winner = survey_winner(&experiment.survey);
    if (!winner || 2 * winner->launches <= experiment.survey.launches + experiment.elsewhere) {
        reject(APEX_NO_HOT_BUFFER, "");
        return;
    }
    unsigned rounds = (MIN_TIMED_LAUNCHES + loop.launches - 1) / loop.launches;
    experiment.timed = (struct loop){rounds * loop.launches, rounds * loop.signature};
    experiment.buffer = *winner;
    enter(experiment.has_window ? SETTLE_FIRST : BEFORE);
    if (experiment.has_window)
        set_window(0, 0);
}

static int decide(void) {
    const float *times = experiment.milliseconds;
    enum phase best = times[TIGHT] <= times[ROOMY] ? TIGHT : ROOMY;
    bool sped_up = times[AFTER] < times[BEFORE];
    double without = times[sped_up ? AFTER : BEFORE], gain = without / times[best];
    double noise = times[sped_up ? BEFORE : AFTER] / without;
    char detail[64];
    (void)snprintf(detail, sizeof detail, "%.2fx with %zu MB in L2", gain,
                   experiment.buffer.bytes >> 20);
    if (!(gain >= MIN_GAIN * noise)) {
        reject(APEX_NO_GAIN, detail);
        return CUDA_SUCCESS;
    }
    report(APEX_ACTIVE, detail);
    experiment.rest = 0;
    rest_for(REST_WHEN_KEPT);
    return apply(best);
}

static int conclude_phase(void) {
    enum phase ended = experiment.phase;
    if (ended == AFTER)
        return decide();
    if (ended == BEFORE &&
        experiment.milliseconds[BEFORE] < experiment.timed.launches * MIN_LAUNCH_MILLISECONDS) {
        reject(APEX_NO_GAIN, "the kernels are too short to gain");
        return CUDA_SUCCESS;
    }
    enter(ended + 1);
    if (experiment.phase == TIGHT || experiment.phase == ROOMY)
        return apply(experiment.phase);
    /* Launches that still have the window would fill the cache again if it were reset now. */
    if (experiment.phase == SETTLE_AGAIN)
        return set_window(0, 0);
    withdraw();
    return CUDA_SUCCESS;
}

static int record(CUevent *event) {
    int error = *event ? CUDA_SUCCESS : driver.cuEventCreate(event, CU_EVENT_DEFAULT);
    drain_for(ORDER(AFTER_CONTEXT));
    return error ? error : (int)driver.cuEventRecord(*event, experiment.stream);
}

static int time_launch(uint32_t signature) {
    bool only_settles = experiment.phase == SETTLE_FIRST || experiment.phase == SETTLE_AGAIN;
    unsigned first = only_settles ? 0 : WARM_UP_LAUNCHES;
    unsigned last = first + (only_settles ? 1 : experiment.timed.launches),
             launch = experiment.launches++;
    experiment.signature += launch >= first && launch < last ? signature : 0;
    /* The survey saw only an inner loop, or the program has moved on. */
    if (launch == last && !only_settles && experiment.signature != experiment.timed.signature) {
        withdraw();
        if (lengthen_survey())
            begin_survey(experiment.stream);
        return CUDA_SUCCESS;
    }
    if (launch == first || launch == last)
        return record(launch == first ? &experiment.begin : &experiment.end);
    if (launch < last)
        return CUDA_SUCCESS;
    int result = driver.cuEventElapsedTime(&experiment.milliseconds[experiment.phase],
                                           experiment.begin, experiment.end);
    if (result == CUDA_ERROR_NOT_READY)
        return CUDA_SUCCESS;
    return result ? result : conclude_phase();
}

static bool buffer_exists(void) {
    lock();
    const struct block *block = block_at(experiment.buffer.address);
    bool exists = block && block->bytes == experiment.buffer.bytes && block->state == BLOCK_LIVE;
    unlock();
    return exists;
}

static void observe_launch(const struct launch *launch, CUstream stream) {
    if ((experiment.has_window || experiment.phase > SURVEY) && !buffer_exists())
        reject(APEX_NO_HOT_BUFFER, "");
    if (experiment.phase == RESTING && ticks_now() > experiment.rest_until)
        begin_survey(stream);
    if (experiment.phase == SURVEY) {
        if (stream == experiment.stream)
            survey_launch(&experiment.survey, launch);
        else if (++experiment.elsewhere > experiment.survey_length)
            reject(APEX_NO_HOT_BUFFER, "");
        if (experiment.phase == SURVEY && experiment.survey.launches == experiment.survey_length)
            conclude_survey();
    } else if (experiment.phase != RESTING && stream == experiment.stream &&
               time_launch(launch_signature(launch)) != CUDA_SUCCESS) {
        give_up(APEX_UNSUPPORTED, "the driver refused a cache policy");
    }
}

static void observe_in_own_context(const struct entry *entry, const word *args) {
    if (has_stepped_aside(APEX_L2)) {
        withdraw();
    } else if (entry->kind == CLASS_stream_destroy) {
        if (as_pointer(args[0]) == experiment.stream &&
            (experiment.phase != RESTING || experiment.has_window))
            reject(APEX_NO_HOT_BUFFER, "");
    } else if (entry->kind == CLASS_launch || (entry->kind == CLASS_launch_ex && args[0])) {
        struct launch launch = launch_read(entry, args);
        CUstream stream = stream_named(entry, launch.config.hStream);
        if (stream != CU_STREAM_PER_THREAD)
            observe_launch(&launch, stream);
    }
}

/* Needs the lock. `l2` serves one context: the first to launch, and after its end the next. */
static bool adopt_context(word id) {
    if (id != experiment.context_id && arena_find(id) && !arena_find(experiment.context_id)) {
        memset(&experiment, 0, sizeof experiment);
        experiment.context_id = id;
        segment->counters.l2_window_bytes = 0;
    }
    return id && id == experiment.context_id;
}

static bool sets_own_policy(const struct entry *entry, const word *args) {
    if (entry->kind == CLASS_unload)
        return entry->function->arity == 2 &&
               (unsigned)args[0] == CU_LIMIT_PERSISTING_L2_CACHE_SIZE;
    return entry->kind == CLASS_stream_attribute;
}

static void observe(const struct entry *entry, const word *args) {
    if (self.watcher || (has_stepped_aside(APEX_L2) && !PEEK(has_changed_policy)))
        return;
    if (sets_own_policy(entry, args))
        step_aside(APEX_L2, APEX_UNUSUAL_CALL, "the program sets a cache policy of its own");
    bool is_launch = entry->kind == CLASS_launch || entry->kind == CLASS_launch_ex;
    if (!is_launch)
        spin_lock(&experiment_lock);
    else if (!spin_try_lock(&experiment_lock))
        return;
    word id = current_context_id();
    lock();
    bool is_usable = adopt_context(id) && context_use_begin();
    /* Its handle may come back as another stream's, which must not inherit the experiment. */
    if (!is_usable && entry->kind == CLASS_stream_destroy &&
        as_pointer(args[0]) == experiment.stream) {
        experiment.has_window = false;
        rest_for(FIRST_REST);
    }
    unlock();
    if (is_usable) {
        observe_in_own_context(entry, args);
        context_use_end();
    }
    POKE(has_changed_policy, experiment.has_set_aside);
    spin_unlock(&experiment_lock);
}

static int observe_and_call(struct entry *entry, word *args) {
    observe(entry, args);
    return call_inner(APEX_L2, entry, args);
}

handler *l2_wrap(const struct function *function) {
    enum function_class kind = function->kind;
    bool is_observed = kind == CLASS_launch || kind == CLASS_launch_ex || kind == CLASS_unload ||
                       kind == CLASS_stream_attribute || kind == CLASS_stream_destroy;
    return is_observed && feature_is_wanted(APEX_L2) ? observe_and_call : NULL;
}
