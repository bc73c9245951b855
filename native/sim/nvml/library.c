/* Start-up, errors, and finding devices. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "nvml_call.h"

static struct nvmlDevice_st devices[MAX_DEVICES][WHOLE_CARD + 1];
static atomic_int users;

nvmlReturn_t nvml_refusal(const char *function, bool arguments_valid) {
    if (users <= 0)
        return NVML_ERROR_UNINITIALIZED;
    return arguments_valid ? (nvmlReturn_t)injected_failure(function) : NVML_ERROR_INVALID_ARGUMENT;
}

static bool exists(unsigned instance) {
    return instance == WHOLE_CARD ||
           (scenario.mig && (instance == IDLE_INSTANCE || instance == CUDA_INSTANCE));
}

bool is_device_or_instance(nvmlDevice_t device) {
    for (int card = 0; card < settings.device_count; card++)
        for (unsigned instance = 0; instance <= WHOLE_CARD; instance++)
            if (device == &devices[card][instance])
                return exists(instance);
    return false;
}

bool is_device(nvmlDevice_t device) {
    return is_device_or_instance(device) && device->instance == WHOLE_CARD;
}

nvmlReturn_t write_text(char *buffer, unsigned size, const char *text) {
    if (strlen(text) >= size)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    memcpy(buffer, text, strlen(text) + 1);
    return NVML_SUCCESS;
}

static void find_cards(void) {
    board_open();
    cards_open();
    for (unsigned card = 0; card < MAX_DEVICES; card++) {
        for (unsigned instance = 0; instance <= WHOLE_CARD; instance++)
            devices[card][instance] = (struct nvmlDevice_st){.card = card, .instance = instance};
        read_sensors(&devices[card][WHOLE_CARD]);
    }
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags __attribute__((unused))) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int failure = injected_failure("nvmlInit");
    if (failure)
        return (nvmlReturn_t)failure;
    pthread_once(&once, find_cards);
    users++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void) { return nvmlInitWithFlags(0); }

nvmlReturn_t nvmlShutdown(void) {
    ENTER(true);
    users--;
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t error) {
    static const char *const texts[] = {
        [NVML_SUCCESS] = "Success",
        [NVML_ERROR_UNINITIALIZED] = "Uninitialized",
        [NVML_ERROR_INVALID_ARGUMENT] = "Invalid Argument",
        [NVML_ERROR_NOT_SUPPORTED] = "Not Supported",
        [NVML_ERROR_NO_PERMISSION] = "Insufficient Permissions",
        [NVML_ERROR_NOT_FOUND] = "Not Found",
        [NVML_ERROR_INSUFFICIENT_SIZE] = "Insufficient Size",
        [NVML_ERROR_DRIVER_NOT_LOADED] = "Driver Not Loaded",
        [NVML_ERROR_TIMEOUT] = "Timeout",
        [NVML_ERROR_GPU_IS_LOST] = "GPU is lost",
    };
    return (size_t)error < COUNT(texts) && texts[error] ? texts[error] : "Unknown Error";
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size) {
    ENTER(version);
    return write_text(version, size, "simulated");
}

nvmlReturn_t nvmlSystemGetNVMLVersion(char *version, unsigned size) {
    ENTER(version);
    return write_text(version, size, "simulated");
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    ENTER(version);
    *version = settings.driver_version;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version) {
    return nvmlSystemGetCudaDriverVersion_v2(version);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER(count);
    *count = (unsigned)settings.device_count;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    ENTER(device && index < (unsigned)settings.device_count);
    *device = &devices[index][WHOLE_CARD];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    ENTER(is_device(device) && count);
    *count = scenario.mig ? MAX_INSTANCES : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t *instance) {
    ENTER(is_device(device) && index < MAX_INSTANCES && instance);
    if (!exists(index))
        return scenario.mig ? NVML_ERROR_NOT_FOUND : NVML_ERROR_NOT_SUPPORTED;
    *instance = &devices[device->card][index];
    return NVML_SUCCESS;
}

/* In MIG mode the UUID that CUDA gives is its instance's, so the card has another. */
static void format_uuid(nvmlDevice_t device, char text[NVML_DEVICE_UUID_BUFFER_SIZE]) {
    unsigned char uuid[UUID_BYTES];
    card_uuid((int)device->card, uuid);
    if (scenario.mig && device->instance != CUDA_INSTANCE)
        uuid[0] = (unsigned char)device->instance;
    text = stpcpy(text, device->instance == WHOLE_CARD ? "GPU" : "MIG");
    for (int i = 0; i < UUID_BYTES; i++) {
        bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
        text += sprintf(text, starts_group ? "-%02x" : "%02x", uuid[i]);
    }
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size) {
    ENTER(is_device_or_instance(device) && uuid);
    char text[NVML_DEVICE_UUID_BUFFER_SIZE];
    format_uuid(device, text);
    return write_text(uuid, size, text);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    ENTER(uuid && device);
    for (int card = 0; card < settings.device_count; card++)
        for (unsigned instance = 0; instance <= WHOLE_CARD; instance++) {
            char text[NVML_DEVICE_UUID_BUFFER_SIZE];
            format_uuid(&devices[card][instance], text);
            if (exists(instance) && strcmp(text, uuid) == 0) {
                *device = &devices[card][instance];
                return NVML_SUCCESS;
            }
        }
    return NVML_ERROR_NOT_FOUND;
}
