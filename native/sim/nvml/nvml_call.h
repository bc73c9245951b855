/* What every NVML function does first, and the state of a simulated card. */
#ifndef SIM_NVML_CALL_H
#define SIM_NVML_CALL_H

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#pragma GCC visibility push(default)
#include <nvml.h>
#pragma GCC visibility pop

#include "card.h"

struct sensors {
    uint64_t time, busy_ns; /* when they were last read */
    uint64_t millijoules;
    unsigned milliwatts, busy_percent, celsius;
};

/* In MIG mode a card has an idle instance and the one that CUDA uses, with a gap between them. */
enum { IDLE_INSTANCE = 0, CUDA_INSTANCE = 2, MAX_INSTANCES = 7, WHOLE_CARD = MAX_INSTANCES };

struct nvmlDevice_st {
    unsigned card, instance;
    struct sensors sensors;
};

nvmlReturn_t nvml_refusal(const char *function, bool arguments_valid);
bool is_device(nvmlDevice_t device);
bool is_device_or_instance(nvmlDevice_t device);
nvmlReturn_t write_text(char *buffer, unsigned size, const char *text);
struct sensors read_sensors(nvmlDevice_t device);

#define ENTER(arguments_valid)                                                                     \
    do {                                                                                           \
        nvmlReturn_t refusal_ = nvml_refusal(__func__, arguments_valid);                           \
        if (refusal_ != NVML_SUCCESS)                                                              \
            return refusal_;                                                                       \
    } while (0)

#endif
