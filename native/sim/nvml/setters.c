/* What changes a card, and what tests use to see and to disturb one. */
#include <sys/param.h>

#include "nvml_call.h"

/* A limit of 0 stays as it is. */
static nvmlReturn_t change(nvmlDevice_t device, bool supported, struct limits limits, bool locks) {
    nvmlReturn_t result = scenario.permitted ? NVML_SUCCESS : NVML_ERROR_NO_PERMISSION;
    if (!supported)
        result = NVML_ERROR_NOT_SUPPORTED;
    struct card *card = card_lock(device->card);
    card->setter_calls++;
    if (result == NVML_SUCCESS) {
        card->acts_at = now_ns() + scenario.switch_ns;
        if (limits.mhz) {
            card->asked.mhz = limits.mhz;
            card->is_locked = locks;
        }
        if (limits.milliwatts)
            card->asked.milliwatts = limits.milliwatts;
    }
    card_unlock();
    return result;
}

nvmlReturn_t nvmlDeviceSetGpuLockedClocks(nvmlDevice_t device, unsigned least, unsigned most) {
    ENTER(is_device(device) && least <= most);
    unsigned mhz = MIN(MAX(most, MIN_SM_MHZ), MAX_SM_MHZ);
    return change(device, scenario.clock_locks, (struct limits){.mhz = mhz}, true);
}

nvmlReturn_t nvmlDeviceResetGpuLockedClocks(nvmlDevice_t device) {
    ENTER(is_device(device));
    return change(device, scenario.clock_locks, (struct limits){.mhz = MAX_SM_MHZ}, false);
}

nvmlReturn_t nvmlDeviceSetPowerManagementLimit(nvmlDevice_t device, unsigned limit) {
    ENTER(is_device(device) && limit >= MIN_LIMIT_MILLIWATTS && limit <= MAX_LIMIT_MILLIWATTS);
    return change(device, true, (struct limits){.milliwatts = limit}, false);
}

/* These take a handle from NVML, and never fail. */

/* How many times longer work takes now than at the top setting. */
EXPORT double apexSimulatorPace(nvmlDevice_t device) {
    return card_response(card_read(device->card)).time;
}

EXPORT unsigned apexSimulatorClockCeiling(nvmlDevice_t device) {
    return card_read(device->card).asked.mhz;
}

EXPORT unsigned apexSimulatorSetterCalls(nvmlDevice_t device) {
    return card_read(device->card).setter_calls;
}

EXPORT void apexSimulatorHeat(nvmlDevice_t device, int hot) {
    card_lock(device->card)->hot = hot;
    card_unlock();
}
