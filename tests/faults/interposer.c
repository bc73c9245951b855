/* Another tool that wraps launches, and says at exit how many it saw. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

static _Atomic int launches;

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **parameters, void **extra) {
    __typeof__(cuLaunchKernel) *next = dlsym(RTLD_NEXT, "cuLaunchKernel");
    launches++;
    return next(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream,
                parameters, extra);
}

__attribute__((destructor)) static void report(void) {
    if (launches)
        printf("%d launches\n", launches);
}
