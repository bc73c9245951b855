#include "call.h"

enum driver_phase driver_phase;
_Thread_local bool in_host_function;
_Thread_local const char *current_function;
static _Thread_local uint64_t cost;
static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;

void driver_lock(void) { pthread_mutex_lock(&lock); }

void driver_unlock(void) { pthread_mutex_unlock(&lock); }

void driver_wait(pthread_cond_t *condition, uint64_t deadline) {
    if (deadline == NEVER) {
        pthread_cond_wait(condition, &lock);
        return;
    }
    /* By the wall clock, as glibc 2.28 has no pthread_cond_clockwait. */
    struct timespec time;
    uint64_t now = now_ns();
    clock_gettime(CLOCK_REALTIME, &time);
    uint64_t later = (uint64_t)time.tv_nsec + (deadline > now ? deadline - now : 0);
    time = (struct timespec){time.tv_sec + (time_t)(later / SECOND), (long)(later % SECOND)};
    pthread_cond_timedwait(condition, &lock, &time);
}

static CUresult refusal(const struct entry *entry) {
    if (entry->needs_init) {
        REQUIRE(driver_phase != DRIVER_EXITED, CUDA_ERROR_DEINITIALIZED);
        REQUIRE(driver_phase == DRIVER_RUNNING, CUDA_ERROR_NOT_INITIALIZED);
        REQUIRE(!in_host_function, CUDA_ERROR_NOT_PERMITTED);
    }
    return (CUresult)injected_failure(entry->symbol);
}

struct call call_enter(struct entry *entry) {
    uint64_t start = settings.costs ? now_ns() : 0;
    cost = 0;
    driver_lock();
    current_function = entry->symbol;
    entry->calls++;
    return (struct call){refusal(entry), start};
}

void call_leave(const struct call *call) {
    driver_unlock();
    if (cost && settings.costs)
        while (now_ns() - call->start < cost) {
        }
}

void call_costs(uint64_t nanoseconds) { cost = nanoseconds; }
