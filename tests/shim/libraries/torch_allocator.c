/* What the shim sees of PyTorch's allocator: its reports, and its one retry. */
#include <cuda.h>

struct device {
    int8_t type, index;
};

int64_t reported_bytes;
int retries;

void report(void *tensor, int64_t change, size_t allocated, size_t reserved,
            struct device device) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");

void report(void *tensor, int64_t change, size_t allocated, size_t reserved, struct device device) {
    reported_bytes += tensor && allocated <= reserved && device.index >= 0 ? change : 0;
}

void note_tensor(int8_t type, int8_t index, int64_t change, size_t allocated, size_t reserved) {
    report(&retries, change, allocated, reserved, (struct device){type, index});
}

CUresult allocate_segment(size_t bytes) {
    CUdeviceptr address;
    if (cuMemAlloc(&address, bytes) == CUDA_SUCCESS)
        return CUDA_SUCCESS;
    retries++;
    return cuMemAlloc(&address, bytes);
}
