/* External semaphores. A timeline is a file that begins with its 64-bit value. */
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"

struct CUextSemaphore_st {
    uint64_t *value;
};

static struct pool semaphores = POOL(struct CUextSemaphore_st, 1024);

CUresult cuImportExternalSemaphore(CUexternalSemaphore *result,
                                   const CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC *description) {
    ENTER(cuImportExternalSemaphore, 10000);
    CUcontext context;
    TRY(context_current(&context));
    REQUIRE_VALUE(result && description);
    REQUIRE(description->type == CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD,
            CUDA_ERROR_NOT_SUPPORTED);
    struct stat file;
    REQUIRE_HANDLE(fstat(description->handle.fd, &file) == 0 &&
                   file.st_size >= (off_t)sizeof(uint64_t));
    void *page =
        mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, description->handle.fd, 0);
    REQUIRE(page != MAP_FAILED, CUDA_ERROR_OPERATING_SYSTEM);
    *result = pool_take(&semaphores);
    if (!*result) {
        munmap(page, sizeof(uint64_t));
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    (*result)->value = page;
    /* The driver owns the descriptor from now on. */
    close(description->handle.fd);
    return CUDA_SUCCESS;
}

/* The page stays mapped, so that a program that left work on it does not crash the engine. */
CUresult cuDestroyExternalSemaphore(CUexternalSemaphore semaphore) {
    ENTER(cuDestroyExternalSemaphore, 10000);
    REQUIRE_HANDLE(pool_find(&semaphores, semaphore));
    pool_release(&semaphores, semaphore);
    return CUDA_SUCCESS;
}

static CUresult submit(CUstream stream, enum operation_kind kind, CUexternalSemaphore semaphore,
                       uint64_t value) {
    TRY(stream_find(stream, &stream));
    REQUIRE_HANDLE(pool_find(&semaphores, semaphore));
    REQUIRE(!stream->capture, CUDA_ERROR_NOT_SUPPORTED);
    return stream_submit(
        stream, &(struct operation){.kind = kind, .sync.mark = {NULL, semaphore->value, value}});
}

static CUresult signal_all(const CUexternalSemaphore *list,
                           const CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS *values, unsigned count,
                           CUstream stream) {
    REQUIRE_VALUE(list && values);
    for (unsigned i = 0; i < count; i++)
        TRY(submit(stream, OPERATION_RECORD, list[i], values[i].params.fence.value));
    return CUDA_SUCCESS;
}

static CUresult wait_for_all(const CUexternalSemaphore *list,
                             const CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS *values, unsigned count,
                             CUstream stream) {
    REQUIRE_VALUE(list && values);
    for (unsigned i = 0; i < count; i++)
        TRY(submit(stream, OPERATION_WAIT, list[i], values[i].params.fence.value));
    return CUDA_SUCCESS;
}

STREAM_API(cuSignalExternalSemaphoresAsync, _ptsz, 10000,
           (const CUexternalSemaphore *list, const CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS *values,
            unsigned count, CUstream stream),
           signal_all(list, values, count, STREAM(stream)))
STREAM_API(cuWaitExternalSemaphoresAsync, _ptsz, 10000,
           (const CUexternalSemaphore *list, const CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS *values,
            unsigned count, CUstream stream),
           wait_for_all(list, values, count, STREAM(stream)))
