#include "base/time.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CALIBRATION_NANOSECONDS = 300000, READINGS = 4, NANOSECONDS_PER_SECOND = 1000000000 };

uint64_t ticks_per_second;

uint64_t clock_nanoseconds(clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * NANOSECONDS_PER_SECOND + (uint64_t)now.tv_nsec;
}

struct reading {
    uint64_t ticks, nanoseconds;
};

/* Keeps the tightest of a few readings, since any one may be interrupted. */
static struct reading read_both_clocks(void) {
    struct reading best = {0};
    uint64_t tightest = UINT64_MAX;
    for (int i = 0; i < READINGS; i++) {
        uint64_t before = ticks_now(), nanoseconds = clock_nanoseconds(CLOCK_MONOTONIC);
        uint64_t width = ticks_now() - before;
        if (width < tightest) {
            tightest = width;
            best = (struct reading){before + width / 2, nanoseconds};
        }
    }
    return best;
}

void time_calibrate(void) {
    struct reading first = read_both_clocks(), last = first;
    /* Bounded by ticks too, in case a preload has frozen the clock. */
    while (last.nanoseconds - first.nanoseconds < CALIBRATION_NANOSECONDS &&
           last.ticks - first.ticks < (uint64_t)CALIBRATION_NANOSECONDS * 20)
        last = read_both_clocks();
    uint64_t nanoseconds = larger(last.nanoseconds - first.nanoseconds, CALIBRATION_NANOSECONDS);
    ticks_per_second = (uint64_t)((double)(last.ticks - first.ticks) / (double)nanoseconds *
                                  NANOSECONDS_PER_SECOND);
}

void sleep_microseconds(uint64_t microseconds) {
    int saved_errno = errno;
    struct timespec pause = {(time_t)(microseconds / 1000000),
                             (long)(microseconds % 1000000) * 1000};
    syscall(SYS_nanosleep, &pause, NULL);
    errno = saved_errno;
}
