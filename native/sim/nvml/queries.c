/* What a monitor can ask about one device. */
#include <stdio.h>
#include <unistd.h>

#include "nvml_call.h"

enum { ENERGY_READ_MICROSECONDS = 3300, FIRST_VERSION_WITHOUT_USER_CLOCKS = 13000 };

#define GETTER(name, pointer_type, value)                                                          \
    nvmlReturn_t name(nvmlDevice_t device, pointer_type result) {                                  \
        ENTER(is_device(device) && result);                                                        \
        *result = (value);                                                                         \
        return NVML_SUCCESS;                                                                       \
    }

static unsigned long long limiting_reason(nvmlDevice_t device, struct card card) {
    if (card.hot)
        return nvmlClocksEventReasonSwThermalSlowdown;
    if (!read_sensors(device).busy_percent)
        return nvmlClocksEventReasonGpuIdle;
    return card.acting.milliwatts < MAX_LIMIT_MILLIWATTS ? nvmlClocksEventReasonSwPowerCap
                                                         : nvmlClocksEventReasonNone;
}

static unsigned long long clock_reasons(nvmlDevice_t device) {
    struct card card = card_read(device->card);
    bool shows_lock = card.is_locked && settings.driver_version < FIRST_VERSION_WITHOUT_USER_CLOCKS;
    return limiting_reason(device, card) |
           (shows_lock ? nvmlClocksEventReasonApplicationsClocksSetting : 0);
}

static uint64_t read_energy(nvmlDevice_t device) {
    if (settings.costs)
        usleep(ENERGY_READ_MICROSECONDS);
    return read_sensors(device).millijoules;
}

static const struct board_process *user_of(nvmlDevice_t device, size_t slot) {
    const struct board_process *process = &board_open()->processes[slot];
    bool has_context = device->instance != IDLE_INSTANCE && process->contexts[device->card] > 0;
    return has_context && board_slot_is_live(slot) ? process : NULL;
}

static nvmlMemory_v2_t memory(nvmlDevice_t device) {
    uint64_t used = 0;
    for (size_t slot = 0; slot < BOARD_PROCESSES; slot++) {
        const struct board_process *process = user_of(device, slot);
        used += process ? process->memory[device->card] : 0;
    }
    used = used < settings.memory_bytes ? used : settings.memory_bytes;
    uint64_t usable = settings.memory_bytes * (scenario.mig && is_device(device) ? 2 : 1);
    return (nvmlMemory_v2_t){nvmlMemory_v2, usable + scenario.reserved_bytes,
                             scenario.reserved_bytes, usable - used, used};
}

GETTER(nvmlDeviceGetIndex, unsigned *, device->card)
GETTER(nvmlDeviceGetPowerUsage, unsigned *, read_sensors(device).milliwatts)
GETTER(nvmlDeviceGetPowerManagementLimit, unsigned *, card_read(device->card).asked.milliwatts)
GETTER(nvmlDeviceGetPowerManagementDefaultLimit, unsigned *, MAX_LIMIT_MILLIWATTS)
GETTER(nvmlDeviceGetEnforcedPowerLimit, unsigned *, card_read(device->card).acting.milliwatts)
GETTER(nvmlDeviceGetTotalEnergyConsumption, unsigned long long *, read_energy(device))
GETTER(nvmlDeviceGetPerformanceState, nvmlPstates_t *, NVML_PSTATE_0)
GETTER(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long *, clock_reasons(device))
GETTER(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long *, clock_reasons(device))

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    ENTER(is_device(device) && rates);
    if (scenario.mig)
        return NVML_ERROR_NOT_SUPPORTED;
    *rates = (nvmlUtilization_t){.gpu = read_sensors(device).busy_percent};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size) {
    ENTER(is_device_or_instance(device) && name);
    return write_text(name, size, scenario.name);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *info) {
    ENTER(is_device(device) && info);
    unsigned char bus = (unsigned char)(FIRST_PCI_BUS + device->card);
    *info = (nvmlPciInfo_t){.bus = bus};
    (void)snprintf(info->busIdLegacy, sizeof info->busIdLegacy, PCI_BUS_ID_FORMAT, bus);
    (void)snprintf(info->busId, sizeof info->busId, "0000" PCI_BUS_ID_FORMAT, bus);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    ENTER(is_device(device) && major && minor);
    *major = COMPUTE_MAJOR;
    *minor = COMPUTE_MINOR;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerManagementLimitConstraints(nvmlDevice_t device, unsigned *least,
                                                          unsigned *most) {
    ENTER(is_device(device) && least && most);
    *least = MIN_LIMIT_MILLIWATTS;
    *most = MAX_LIMIT_MILLIWATTS;
    return NVML_SUCCESS;
}

static unsigned top_clock(nvmlClockType_t type) {
    return type == NVML_CLOCK_MEM ? MEMORY_MHZ : MAX_SM_MHZ;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *mhz) {
    ENTER(is_device(device) && (unsigned)type < NVML_CLOCK_COUNT && mhz);
    *mhz = type == NVML_CLOCK_MEM ? MEMORY_MHZ : card_mhz(card_read(device->card));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *mhz) {
    ENTER(is_device(device) && (unsigned)type < NVML_CLOCK_COUNT && mhz);
    *mhz = top_clock(type);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned *celsius) {
    ENTER(is_device(device) && sensor == NVML_TEMPERATURE_GPU && celsius);
    *celsius = read_sensors(device).celsius;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *reading) {
    ENTER(is_device(device) && reading && reading->sensorType == NVML_TEMPERATURE_GPU);
    if (reading->version != nvmlTemperature_v1)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    reading->temperature = (int)read_sensors(device).celsius;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *info) {
    ENTER(is_device_or_instance(device) && info);
    nvmlMemory_v2_t now = memory(device);
    *info = (nvmlMemory_t){now.total, now.free, now.used + now.reserved};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *info) {
    ENTER(is_device_or_instance(device) && info);
    if (info->version != nvmlMemory_v2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    *info = memory(device);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *processes) {
    ENTER(is_device_or_instance(device) && count && (processes || !*count));
    unsigned capacity = *count;
    *count = 0;
    for (size_t slot = 0; slot < BOARD_PROCESSES; slot++) {
        const struct board_process *process = user_of(device, slot);
        if (process && (*count)++ < capacity)
            processes[*count - 1] =
                (nvmlProcessInfo_t){(unsigned)process->pid + scenario.pid_offset,
                                    process->memory[device->card], UINT32_MAX, UINT32_MAX};
    }
    return *count > capacity ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

/* Simulated cards draw nothing on a screen. */
nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                      nvmlProcessInfo_t *processes) {
    ENTER(is_device(device) && count && (processes || !*count));
    *count = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    ENTER(is_device(device) && current && pending);
    *current = *pending = scenario.mig ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE;
    return NVML_SUCCESS;
}

static nvmlReturn_t list_clocks(unsigned highest, unsigned lowest, unsigned *count, unsigned *mhz) {
    unsigned capacity = *count;
    *count = (highest - lowest) / SM_MHZ_STEP + 1;
    if (!mhz || capacity < *count)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++)
        mhz[i] = highest - i * SM_MHZ_STEP;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSupportedMemoryClocks(nvmlDevice_t device, unsigned *count,
                                                unsigned *mhz) {
    ENTER(is_device(device) && count);
    return list_clocks(MEMORY_MHZ, MEMORY_MHZ, count, mhz);
}

nvmlReturn_t nvmlDeviceGetSupportedGraphicsClocks(nvmlDevice_t device, unsigned memory_mhz,
                                                  unsigned *count, unsigned *mhz) {
    ENTER(is_device(device) && count);
    if (memory_mhz != MEMORY_MHZ)
        return NVML_ERROR_NOT_FOUND;
    return list_clocks(MAX_SM_MHZ, MIN_SM_MHZ, count, mhz);
}
