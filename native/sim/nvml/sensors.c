/* The power model: idle power, plus a fixed extra while any process has work running. */
#include <pthread.h>
#include <sys/param.h>

#include "nvml_call.h"

enum {
    STEP = 100 * MILLISECOND,
    BUSY_EXTRA_WATTS = 370,
    IDLE_CELSIUS = 35,
    BUSY_EXTRA_CELSIUS = 30
};

/* Readings change ten times a second, and average over the time since the previous one. */
struct sensors read_sensors(nvmlDevice_t device) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    struct sensors last = device->sensors;
    uint64_t now = now_ns();
    if (now / STEP != last.time / STEP) {
        uint64_t busy = board_open()->busy_ns[device->card];
        uint64_t share = last.time ? MIN(100 * (busy - last.busy_ns) / (now - last.time), 100) : 0;
        device->sensors = (struct sensors){
            .time = now,
            .busy_ns = busy,
            .millijoules = now / STEP * (IDLE_MILLIWATTS / (SECOND / STEP)) +
                           busy / MICROSECOND * BUSY_EXTRA_WATTS / 1000,
            .milliwatts = (unsigned)(IDLE_MILLIWATTS + share * BUSY_EXTRA_WATTS * 10),
            .busy_percent = (unsigned)share,
            .celsius = (unsigned)(IDLE_CELSIUS + share * BUSY_EXTRA_CELSIUS / 100),
        };
    }
    struct sensors sensors = device->sensors;
    pthread_mutex_unlock(&lock);
    return sensors;
}
