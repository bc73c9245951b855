/* A library that calls the driver. With FUTURE, through a function that APEX does not know. */
#include <cuda.h>

CUresult cuFutureFill(CUdeviceptr, CUstream, unsigned, unsigned, unsigned, unsigned, unsigned,
                      unsigned, double);

CUresult overwrite_with_seven(CUdeviceptr word, CUstream stream) {
#ifdef FUTURE
    return cuFutureFill(word, stream, 7, 0, 0, 0, 0, 0, 1);
#else
    return cuMemsetD32Async(word, 7, 1, stream);
#endif
}
