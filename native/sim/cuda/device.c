/* Start-up, shutdown and the devices. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

struct board *board;
struct board_process *this_process;
static int cards[MAX_DEVICES];
static int visible_count;

uint64_t next_id(void) {
    static uint64_t last;
    return ++last;
}

CUresult device_check(CUdevice device) {
    return device >= 0 && device < visible_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

int device_card(CUdevice device) { return cards[device]; }

/* As in the real driver, the list ends at its first invalid index. */
static void choose_visible_cards(void) {
    const char *text = getenv("CUDA_VISIBLE_DEVICES");
    for (visible_count = 0; visible_count < settings.device_count; visible_count++) {
        long card = visible_count;
        if (text) {
            char *end = NULL;
            card = strtol(text, &end, 10);
            if (end == text || card < 0 || card >= settings.device_count)
                return;
            text = end + (*end == ',');
        }
        cards[visible_count] = (int)card;
    }
}

static void shut_down(void) {
    driver_lock();
    if (driver_phase == DRIVER_RUNNING) {
        driver_phase = DRIVER_EXITED;
        engine_stop();
    }
    driver_unlock();
}

static void disown_in_child(void) {
    driver_phase = DRIVER_FORKED;
    board_leave_in_child();
    driver_unlock();
}

CUresult cuInit(unsigned flags) {
    ENTER_ANY_TIME(cuInit, 2000);
    REQUIRE_VALUE(flags == 0);
    REQUIRE(driver_phase != DRIVER_FORKED, CUDA_ERROR_NOT_INITIALIZED);
    REQUIRE(driver_phase != DRIVER_EXITED, CUDA_ERROR_DEINITIALIZED);
    if (driver_phase == DRIVER_RUNNING)
        return CUDA_SUCCESS;
    choose_visible_cards();
    REQUIRE(visible_count > 0, CUDA_ERROR_NO_DEVICE);
    board = board_open();
    this_process = board_join();
    driver_phase = DRIVER_RUNNING;
    pthread_atfork(driver_lock, driver_unlock, disown_in_child);
    (void)atexit(shut_down);
    engine_start();
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    ENTER_ANY_TIME(cuDriverGetVersion, 2020);
    REQUIRE_VALUE(version);
    *version = settings.driver_version;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER(cuDeviceGetCount, 2000);
    REQUIRE_VALUE(count);
    *count = visible_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER(cuDeviceGet, 2000);
    REQUIRE_VALUE(device);
    TRY(device_check(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    ENTER(cuDeviceGetName, 2000);
    REQUIRE_VALUE(name && size > 0);
    TRY(device_check(device));
    (void)snprintf(name, (size_t)size, DEVICE_NAME);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device) {
    ENTER(cuDeviceGetPCIBusId, 4010);
    REQUIRE_VALUE(id && size > 0);
    TRY(device_check(device));
    (void)snprintf(id, (size_t)size, PCI_BUS_ID_FORMAT, FIRST_PCI_BUS + cards[device]);
    return CUDA_SUCCESS;
}

static CUresult get_uuid(CUuuid *uuid, CUdevice device) {
    REQUIRE_VALUE(uuid);
    TRY(device_check(device));
    card_uuid(cards[device], (unsigned char *)uuid->bytes);
    return CUDA_SUCCESS;
}

API(cuDeviceGetUuid, 9020, (CUuuid * uuid, CUdevice device), get_uuid(uuid, device))
API(cuDeviceGetUuid_v2, 11040, (CUuuid * uuid, CUdevice device), get_uuid(uuid, device))

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    ENTER(cuDeviceTotalMem_v2, 3020);
    REQUIRE_VALUE(bytes);
    TRY(device_check(device));
    *bytes = settings.memory_bytes;
    return CUDA_SUCCESS;
}

#define ATTRIBUTE(name) [CU_DEVICE_ATTRIBUTE_##name]

/* What is not listed is 0: a feature that the simulator lacks. */
static const int attributes[CU_DEVICE_ATTRIBUTE_MAX] = {
    ATTRIBUTE(MAX_THREADS_PER_BLOCK) = MAX_BLOCK_THREADS,
    ATTRIBUTE(MAX_BLOCK_DIM_X) = MAX_BLOCK_THREADS,
    ATTRIBUTE(MAX_BLOCK_DIM_Y) = MAX_BLOCK_THREADS,
    ATTRIBUTE(MAX_BLOCK_DIM_Z) = MAX_BLOCK_Z,
    ATTRIBUTE(MAX_GRID_DIM_X) = INT_MAX,
    ATTRIBUTE(MAX_GRID_DIM_Y) = MAX_GRID_YZ,
    ATTRIBUTE(MAX_GRID_DIM_Z) = MAX_GRID_YZ,
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK) = DEFAULT_SHARED_BYTES,
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) = OPT_IN_SHARED_BYTES,
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) = OPT_IN_SHARED_BYTES + 1024,
    ATTRIBUTE(MAX_REGISTERS_PER_BLOCK) = 65536,
    ATTRIBUTE(WARP_SIZE) = 32,
    ATTRIBUTE(CLOCK_RATE) = MAX_SM_MHZ * 1000,
    ATTRIBUTE(MEMORY_CLOCK_RATE) = MEMORY_MHZ * 1000,
    ATTRIBUTE(L2_CACHE_SIZE) = 50 << 20,
    ATTRIBUTE(MULTIPROCESSOR_COUNT) = MULTIPROCESSORS,
    ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR) = THREADS_PER_MULTIPROCESSOR,
    ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR) = BLOCKS_PER_MULTIPROCESSOR,
    ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR) = COMPUTE_MAJOR,
    ATTRIBUTE(COMPUTE_CAPABILITY_MINOR) = COMPUTE_MINOR,
    ATTRIBUTE(CAN_MAP_HOST_MEMORY) = 1,
    ATTRIBUTE(CONCURRENT_KERNELS) = 1,
    ATTRIBUTE(UNIFIED_ADDRESSING) = 1,
    ATTRIBUTE(MANAGED_MEMORY) = 1,
    ATTRIBUTE(COOPERATIVE_LAUNCH) = 1,
    ATTRIBUTE(STREAM_PRIORITIES_SUPPORTED) = 1,
    ATTRIBUTE(MEMORY_POOLS_SUPPORTED) = 1,
    ATTRIBUTE(HOST_REGISTER_SUPPORTED) = 1,
    ATTRIBUTE(IPC_EVENT_SUPPORTED) = 1,
    ATTRIBUTE(GENERIC_COMPRESSION_SUPPORTED) = 1,
    ATTRIBUTE(MAX_PERSISTING_L2_CACHE_SIZE) = 31 << 20,
    ATTRIBUTE(MAX_ACCESS_POLICY_WINDOW_SIZE) = 128 << 20,
};

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER(cuDeviceGetAttribute, 2000);
    REQUIRE_VALUE(value && attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
    TRY(device_check(device));
    bool is_bus = attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID;
    *value = is_bus ? FIRST_PCI_BUS + cards[device] : attributes[attribute];
    return CUDA_SUCCESS;
}
