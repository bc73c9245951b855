/* A library that calls the driver. With FUTURE, through a function that APEX does not know.
 * With PRIVATE, it imports a way of looking functions up that APEX does not see. */
#include <cuda.h>

CUresult cuFutureFill(CUdeviceptr, CUstream, unsigned, unsigned, unsigned, unsigned, unsigned,
                      unsigned, double);

#ifdef PRIVATE
void *_dl_sym(void *, const char *, void *) __attribute__((weak));
void *(*private_look_up)(void *, const char *, void *) = _dl_sym;
#endif

CUresult overwrite_with_seven(CUdeviceptr word, CUstream stream) {
#ifdef FUTURE
    return cuFutureFill(word, stream, 7, 0, 0, 0, 0, 0, 1);
#else
    return cuMemsetD32Async(word, 7, 1, stream);
#endif
}
