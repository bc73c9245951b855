#include "gpu.h"

extern CUresult early_result;

CASE(driver_calls_before_the_constructor) {
    OK(early_result);
    struct gpu gpu = open_gpu(0);
    hold_work(&gpu);
    verify(&gpu);
}
