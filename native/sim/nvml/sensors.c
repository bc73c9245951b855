/* The power model: idle power, plus an extra while any process has work running. */
#include <pthread.h>
#include <sys/param.h>

#include "nvml_call.h"

enum { STEP = 100 * MILLISECOND, IDLE_CELSIUS = 35, BUSY_EXTRA_CELSIUS = 30, HOT_CELSIUS = 90 };

/* Readings change ten times a second, and average over the time since the previous one. */
struct sensors read_sensors(nvmlDevice_t device) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    struct sensors last = device->sensors;
    uint64_t now = now_ns();
    if (now / STEP != last.time / STEP) {
        struct card card = card_read(device->card);
        uint64_t busy = card.busy_ns;
        uint64_t share = last.time ? MIN(100 * (busy - last.busy_ns) / (now - last.time), 100) : 0;
        device->sensors = (struct sensors){
            .time = now,
            .busy_ns = busy,
            .millijoules =
                now / STEP * (IDLE_MILLIWATTS / (SECOND / STEP)) + card.busy_nanojoules / 1000000,
            .milliwatts = (unsigned)(IDLE_MILLIWATTS + share * card_busy_watts(card) * 10),
            .busy_percent = (unsigned)share,
            .celsius = card.hot ? HOT_CELSIUS
                                : (unsigned)(IDLE_CELSIUS + share * BUSY_EXTRA_CELSIUS / 100),
        };
    }
    struct sensors sensors = device->sensors;
    pthread_mutex_unlock(&lock);
    return sensors;
}
