#include "queue/gpu_time.h"

#include "base/floats.h"
#include "base/lock.h"
#include "base/map.h"
#include "base/options.h"
#include "base/time.h"
#include "queue/gate.h"
#include "record/trace.h"
#include "state/contexts.h"
#include "state/driver.h"
#include "state/kernels.h"

/* A sample costs the launching thread about as much as two launches. */
enum {
    MICROSECONDS_BETWEEN_SAMPLES = 2000,
    MICROSECONDS_WHEN_OBSERVING = 8000,
    MIN_LAUNCHES_BETWEEN_SAMPLES = 8
};
/* A shorter program is left alone. */
enum { FIRST_SAMPLED_LAUNCH = 512 };
enum { MAX_CONTEXTS = 16, PAIRS = 64 };
/* The rate of launches is averaged over many samples: following it within a step would favour
 * the kernels that come after a pause. */
static const double RATE_MEMORY = 0.97;

struct pair {
    CUevent before, after;
    struct apex_record record;
    uint64_t extra_nanoseconds; /* the part of their distance that is not the kernel */
};

static struct sampler {
    CUcontext context;
    unsigned long long context_id;
    uint64_t generation, started, collected;
    struct pair pairs[PAIRS];
} samplers[MAX_CONTEXTS];

static bool is_stopped;
static struct spinlock sampling SUBMITTER_WRITES;

static __thread struct {
    uint32_t launches, interval;
    uint64_t last_time;
    double recent_launches, recent_ticks;
} pace;

void gpu_time_stop(void) { POKE(is_stopped, true); }

static void choose_next_sample(void) {
    uint64_t now = ticks_now();
    double mean = MIN_LAUNCHES_BETWEEN_SAMPLES;
    if (pace.last_time) {
        pace.recent_launches = pace.recent_launches * RATE_MEMORY + pace.launches;
        pace.recent_ticks =
            pace.recent_ticks * RATE_MEMORY + (double)excess(now, pace.last_time) + 1;
        mean += pace.recent_launches / pace.recent_ticks *
                (double)ticks_in_microseconds(options()->observe ? MICROSECONDS_WHEN_OBSERVING
                                                                 : MICROSECONDS_BETWEEN_SAMPLES);
    }
    pace.interval = (uint32_t)(1 + hash_add(0, now) % (uint64_t)(2 * mean));
    pace.launches = 0;
    pace.last_time = now;
}

/* Events go with their context, whose handle may have been reused since. Its id is not. */
static struct sampler *sampler_for(CUcontext context) {
    struct sampler *sampler = samplers;
    while (sampler < samplers + MAX_CONTEXTS && sampler->context && sampler->context != context)
        sampler++;
    if (sampler == samplers + MAX_CONTEXTS)
        return NULL;
    uint64_t generation = contexts_generation();
    unsigned long long id = 0;
    if (sampler->generation != generation) {
        if (driver.cuCtxGetId(context, &id) != CUDA_SUCCESS)
            return NULL;
        if (!sampler->context || id != sampler->context_id)
            *sampler = (struct sampler){.context = context, .context_id = id};
        sampler->generation = generation;
    }
    return sampler;
}

/* What a pair adds to a kernel on an H100, behind other work and on an idle GPU. */
enum { BUSY_OVERHEAD_NANOSECONDS = 3300, IDLE_OVERHEAD_NANOSECONDS = 2100 };
enum { SHORTEST_KERNEL_NANOSECONDS = 1000 };
/* If the three calls took longer, the thread may have been descheduled while the GPU waited. */
enum { LONGEST_SAMPLE_MICROSECONDS = 30 };

static void collect(struct sampler *sampler) {
    for (; sampler->collected < sampler->started; sampler->collected++) {
        struct pair *pair = &sampler->pairs[sampler->collected % PAIRS];
        float milliseconds = 0;
        CUresult result = driver.cuEventElapsedTime(&milliseconds, pair->before, pair->after);
        if (result == CUDA_ERROR_NOT_READY)
            return;
        if (result != CUDA_SUCCESS)
            continue;
        uint64_t measured = excess((uint64_t)(milliseconds * 1e6), pair->extra_nanoseconds);
        pair->record.amount = larger(measured, SHORTEST_KERNEL_NANOSECONDS);
        lock();
        trace_record(pair->record);
        unlock();
    }
}

static struct pair *free_pair(struct sampler *sampler) {
    struct pair *pair = &sampler->pairs[sampler->started % PAIRS];
    bool is_ready = sampler->started - sampler->collected < PAIRS &&
                    (pair->before || !driver.cuEventCreate(&pair->before, CU_EVENT_DEFAULT)) &&
                    (pair->after || !driver.cuEventCreate(&pair->after, CU_EVENT_DEFAULT));
    return is_ready ? pair : NULL;
}

static int launch_between_events(struct sampler *sampler, struct apex_record record,
                                 struct entry *entry, const word *args) {
    CUstream stream = as_pointer(record.object);
    collect(sampler);
    struct pair *pair = free_pair(sampler);
    bool was_idle = pair && driver.cuStreamQuery(stream) == CUDA_SUCCESS;
    uint64_t start = ticks_now();
    if (!pair || driver.cuEventRecord(pair->before, stream) != CUDA_SUCCESS)
        return call_real(entry, args);
    record.time = ticks_now();
    int result = call_real(entry, args);
    uint64_t launch_nanoseconds =
        excess(ticks_now(), record.time) * 1000 / ticks_in_microseconds(1);
    if (result != CUDA_SUCCESS || driver.cuEventRecord(pair->after, stream) != CUDA_SUCCESS)
        return result;
    bool was_prompt = ticks_now() < start + ticks_in_microseconds(LONGEST_SAMPLE_MICROSECONDS);
    bool stayed_busy = !was_idle && driver.cuEventQuery(pair->before) == CUDA_ERROR_NOT_READY;
    /* An idle GPU passes the first event at once, and then waits for the launch to arrive. One
     * that ran dry meanwhile waited for a part of that time. */
    if (was_idle)
        pair->extra_nanoseconds = IDLE_OVERHEAD_NANOSECONDS + launch_nanoseconds;
    else
        pair->extra_nanoseconds =
            BUSY_OVERHEAD_NANOSECONDS + (stayed_busy ? 0 : launch_nanoseconds / 3);
    pair->record = record;
    sampler->started += was_prompt || stayed_busy;
    return result;
}

/* Returns false for a launch that must not be sampled, or that is a first use and would mislead. */
static bool describe(struct entry *entry, const word *args, struct apex_record *record) {
    bool is_extended = entry->kind == CLASS_launch_ex;
    CUstream stream =
        is_extended ? stream_named(entry, ((const CUlaunchConfig *)as_pointer(args[0]))->hStream)
                    : stream_of(entry, args);
    CUcontext context = current_context(), owner = context;
    *record = (struct apex_record){.kind = APEX_RECORD_GPU_TIME, .object = (word)stream};
    lock();
    const struct kernel *kernel = kernel_find(as_pointer(args[is_extended]));
    if (entry->kind == CLASS_graph_launch)
        record->subject = entry_subject(entry);
    else if (kernel)
        record->subject = kernel->subject;
    bool is_wanted =
        record->subject && context && !is_capturing() && gate_reason() != APEX_SWITCHED_OFF;
    unlock();
    return is_wanted && (!stream || !driver.cuStreamGetCtx(stream, &owner)) && owner == context;
}

static COLD int call_and_maybe_sample(struct entry *entry, const word *args) {
    static uint64_t launches_seen SUBMITTER_WRITES;
    bool has_begun = ADD(launches_seen, pace.launches) >= FIRST_SAMPLED_LAUNCH;
    choose_next_sample();
    struct apex_record record;
    if (PEEK(is_stopped))
        pace.interval = UINT32_MAX;
    if (PEEK(is_stopped) || !has_begun || self.holds_lock ||
        (entry->kind == CLASS_launch_ex && !args[0]) || !describe(entry, args, &record) ||
        !spin_try_lock(&sampling))
        return call_real(entry, args);
    /* Should another thread begin a capture now, the sampler's queries must not spoil it. */
    CUstreamCaptureMode mode = capture_mode_exchange(CU_STREAM_CAPTURE_MODE_RELAXED);
    struct sampler *sampler = sampler_for(current_context());
    int result =
        sampler ? launch_between_events(sampler, record, entry, args) : call_real(entry, args);
    capture_mode_exchange(mode);
    spin_unlock(&sampling);
    return result;
}

int call_sampled(struct entry *entry, const word *args) {
    bool is_launch = entry->kind == CLASS_launch || entry->kind == CLASS_launch_ex ||
                     entry->kind == CLASS_graph_launch;
    if (!is_launch || likely(++pace.launches < pace.interval))
        return call_real(entry, args);
    struct float_state floats = floats_hold();
    int result = call_and_maybe_sample(entry, args);
    floats_restore(floats);
    return result;
}
