/* The GPU: one thread takes turns among the streams whose first operation may run, and another
 * calls host functions, which may block. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "driver.h"

enum {
    POLL_INTERVAL = 100 * MICROSECOND,
    LONGEST_RANDOM_DELAY = 200 * MICROSECOND,
    EMPTY_KERNEL_TIME = MICROSECOND,
};

static pthread_cond_t gpu_has_work = PTHREAD_COND_INITIALIZER;
static pthread_cond_t host_has_work = PTHREAD_COND_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static uint64_t last_serial;
static uint64_t slice_edges; /* odd while an operation runs without the lock */
static size_t slice_watchers;
static uint64_t busy_until[MAX_DEVICES];

uint64_t engine_random(void) {
    static uint64_t draws;
    uint64_t bits = (settings.seed << 32 | 1) + ++draws * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
    return bits ^ bits >> 32;
}

struct mark engine_tail(CUstream stream) { return (struct mark){stream, NULL, last_serial}; }

bool mark_reached(struct mark mark) {
    if (mark.counter)
        return __atomic_load_n(mark.counter, __ATOMIC_ACQUIRE) >= mark.serial;
    return !mark.stream || !mark.stream->head || mark.stream->head->serial > mark.serial;
}

/* Completes an operation that takes no time, if it is one and may complete now. */
static bool complete_at_once(CUstream stream, const struct operation *operation) {
    switch (operation->kind) {
    case OPERATION_NOTHING:
        return true;
    case OPERATION_WAIT:
        return mark_reached(operation->sync.mark);
    case OPERATION_RECORD:
        event_complete(operation);
        return true;
    case OPERATION_KERNEL:
        if (operation->launch.kernel->is_empty)
            board->busy_ns[device_card(stream->context->device)] += EMPTY_KERNEL_TIME;
        return operation->launch.kernel->is_empty;
    default:
        return false;
    }
}

void engine_push(CUstream stream, const struct operation *operation) {
    if (!stream->head && complete_at_once(stream, operation))
        return;
    struct operation *queued = allocate(1, sizeof *queued);
    *queued = operation_copy(operation);
    queued->serial = ++last_serial;
    /* Without delays, work would run in the order of submission and hide missing waits. */
    if (settings.seed && engine_random() % 2)
        queued->not_before = now_ns() + engine_random() % LONGEST_RANDOM_DELAY;
    if (stream->head) {
        stream->tail->next = queued;
    } else {
        stream->head = queued;
        pthread_cond_signal(&gpu_has_work);
    }
    stream->tail = queued;
    stream->depth += operation->kind != OPERATION_WAIT;
}

static void pop(CUstream stream) {
    struct operation *operation = stream->head;
    stream->head = operation->next;
    stream->depth -= operation->kind != OPERATION_WAIT;
    operation_clear(operation);
    free(operation);
    if (!stream->head && stream->destroyed)
        pool_release(&streams, stream);
    pthread_cond_broadcast(&progress);
}

static void count_busy_time(CUdevice device, uint64_t since, uint64_t now) {
    board->busy_ns[device_card(device)] += now - MAX(since, busy_until[device]);
    busy_until[device] = now;
}

static void run_slice(CUstream stream) {
    static const CUresult errors[] = {
        [PTX_ILLEGAL_ADDRESS] = CUDA_ERROR_ILLEGAL_ADDRESS,
        [PTX_MISALIGNED] = CUDA_ERROR_MISALIGNED_ADDRESS,
        [PTX_TRAPPED] = CUDA_ERROR_LAUNCH_FAILED,
    };
    struct operation *operation = stream->head;
    uint64_t since = operation->last_ran ? operation->last_ran : now_ns();
    slice_edges++;
    driver_unlock();
    enum ptx_status status = operation_advance(operation);
    driver_lock();
    slice_edges++;
    operation->last_ran = now_ns();
    count_busy_time(stream->context->device, since, operation->last_ran);
    if (status == PTX_POLLING)
        operation->not_before = operation->last_ran + POLL_INTERVAL;
    if (errors[status])
        stream->context->error = errors[status];
    if (status != PTX_POLLING && status != PTX_RUNNING)
        pop(stream);
    else if (slice_watchers)
        pthread_cond_broadcast(&progress);
}

static void take_turn(CUstream stream) {
    struct operation *operation = stream->head;
    if (operation->kind == OPERATION_HOST) {
        operation->with_host_thread = true;
        pthread_cond_signal(&host_has_work);
    } else if (operation->kind == OPERATION_FREE) {
        memory_release(operation->memory.target);
        pop(stream);
    } else if (complete_at_once(stream, operation) || stream->context->error) {
        pop(stream);
    } else {
        run_slice(stream);
    }
}

/* When a stream's first operation can next run. */
static uint64_t ready_time(CUstream stream, uint64_t now) {
    const struct operation *operation = stream->head;
    if (!operation || operation->with_host_thread)
        return NEVER;
    if (stream->context->error)
        return now;
    if (operation->kind == OPERATION_WAIT && !mark_reached(operation->sync.mark))
        return operation->sync.mark.counter ? now + POLL_INTERVAL : NEVER;
    return operation->not_before;
}

static void gpu_turn(void) {
    uint64_t now = now_ns();
    uint64_t wake = NEVER;
    uint64_t ready = 0;
    CUstream chosen = NULL;
    FOR_EACH(struct CUstream_st, stream, &streams) {
        uint64_t time = ready_time(stream, now);
        wake = MIN(wake, time);
        if (time <= now && engine_random() % ++ready == 0)
            chosen = stream;
    }
    if (chosen)
        take_turn(chosen);
    else
        driver_wait(&gpu_has_work, wake);
}

static void host_turn(void) {
    FOR_EACH(struct CUstream_st, stream, &streams) {
        const struct operation *operation = stream->head;
        if (!operation || !operation->with_host_thread)
            continue;
        CUresult error = stream->context->error;
        in_host_function = true;
        driver_unlock();
        if (operation->host.callback)
            operation->host.callback(operation->host.handle, error, operation->host.data);
        else if (!error)
            operation->host.function(operation->host.data);
        driver_lock();
        pop(stream);
        pthread_cond_signal(&gpu_has_work);
        return;
    }
    driver_wait(&host_has_work, NEVER);
}

static void *repeat(void *turn) {
    driver_lock();
    while (driver_phase == DRIVER_RUNNING)
        ((void (*)(void))turn)();
    driver_unlock();
    return NULL;
}

static void start_thread(const char *name, void (*turn)(void)) {
    sigset_t all;
    sigset_t previous;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    if (pthread_create(&thread, NULL, repeat, (void *)turn) != 0) {
        (void)fputs("simulated driver: cannot start a thread\n", stderr);
        abort();
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_setname_np(thread, name);
    pthread_detach(thread);
}

void engine_start(void) {
    start_thread("simulated-gpu", gpu_turn);
    start_thread("simulated-host", host_turn);
}

/* Unfinished work is abandoned, as it is when a real process exits. */
void engine_stop(void) {
    pthread_cond_broadcast(&progress);
    engine_quiesce();
}

void engine_quiesce(void) {
    slice_watchers++;
    for (uint64_t edges = slice_edges; edges % 2 && edges == slice_edges;)
        driver_wait(&progress, NEVER);
    slice_watchers--;
}

static CUresult wait_for_progress(uint64_t deadline) {
    REQUIRE(driver_phase == DRIVER_RUNNING, CUDA_ERROR_DEINITIALIZED);
    driver_wait(&progress, deadline);
    return CUDA_SUCCESS;
}

CUresult engine_wait(CUcontext context, struct mark mark) {
    while (!mark_reached(mark))
        TRY(wait_for_progress(mark.counter ? now_ns() + POLL_INTERVAL : NEVER));
    return context->error;
}

CUresult engine_wait_for_room(CUstream stream) {
    uint64_t id = stream->id;
    while (stream->depth >= settings.queue_depth)
        TRY(wait_for_progress(NEVER));
    REQUIRE_HANDLE(stream->id == id && !stream->destroyed);
    return stream->context->error;
}

CUresult engine_finish(CUcontext context) {
    uint64_t serial = last_serial;
    FOR_EACH(struct CUstream_st, stream, &streams) {
        if (stream->context == context)
            engine_wait(context, (struct mark){stream, NULL, serial});
    }
    return driver_phase == DRIVER_RUNNING ? context->error : CUDA_ERROR_DEINITIALIZED;
}
