/* Error names. A description is the name in lower case, so there is one list. */
#include <ctype.h>
#include <string.h>

#include "call.h"

#define ERROR(name) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, ""}

static struct error {
    CUresult code;
    const char *name;
    char text[48];
} errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE),
    ERROR(OUT_OF_MEMORY),
    ERROR(NOT_INITIALIZED),
    ERROR(DEINITIALIZED),
    ERROR(STUB_LIBRARY),
    ERROR(NO_DEVICE),
    ERROR(INVALID_DEVICE),
    ERROR(INVALID_IMAGE),
    ERROR(INVALID_CONTEXT),
    ERROR(NO_BINARY_FOR_GPU),
    ERROR(ECC_UNCORRECTABLE),
    ERROR(UNSUPPORTED_LIMIT),
    ERROR(INVALID_PTX),
    ERROR(UNSUPPORTED_PTX_VERSION),
    ERROR(FILE_NOT_FOUND),
    ERROR(OPERATING_SYSTEM),
    ERROR(INVALID_HANDLE),
    ERROR(ILLEGAL_STATE),
    ERROR(NOT_FOUND),
    ERROR(NOT_READY),
    ERROR(ILLEGAL_ADDRESS),
    ERROR(LAUNCH_OUT_OF_RESOURCES),
    ERROR(LAUNCH_TIMEOUT),
    ERROR(PRIMARY_CONTEXT_ACTIVE),
    ERROR(CONTEXT_IS_DESTROYED),
    ERROR(ASSERT),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED),
    ERROR(HOST_MEMORY_NOT_REGISTERED),
    ERROR(ILLEGAL_INSTRUCTION),
    ERROR(MISALIGNED_ADDRESS),
    ERROR(LAUNCH_FAILED),
    ERROR(COOPERATIVE_LAUNCH_TOO_LARGE),
    ERROR(NOT_PERMITTED),
    ERROR(NOT_SUPPORTED),
    ERROR(SYSTEM_DRIVER_MISMATCH),
    ERROR(STREAM_CAPTURE_UNSUPPORTED),
    ERROR(STREAM_CAPTURE_INVALIDATED),
    ERROR(STREAM_CAPTURE_MERGE),
    ERROR(STREAM_CAPTURE_UNMATCHED),
    ERROR(STREAM_CAPTURE_UNJOINED),
    ERROR(STREAM_CAPTURE_ISOLATION),
    ERROR(STREAM_CAPTURE_IMPLICIT),
    ERROR(STREAM_CAPTURE_WRONG_THREAD),
    ERROR(CAPTURED_EVENT),
    ERROR(INVALID_CLUSTER_SIZE),
    ERROR(UNKNOWN),
};

static CUresult describe(CUresult code, const char **result, bool as_name) {
    REQUIRE_VALUE(result);
    *result = NULL;
    for (struct error *error = errors; error < errors + COUNT(errors); error++) {
        if (error->code != code)
            continue;
        if (!error->text[0]) {
            const char *words = error->name + strlen("CUDA_ERROR_");
            for (size_t i = 0; words[i]; i++)
                error->text[i] = (char)(words[i] == '_' ? ' ' : tolower(words[i]));
        }
        *result = as_name ? error->name : error->text;
    }
    return *result ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **name) {
    ENTER_ANY_TIME(cuGetErrorName, 6000);
    return describe(code, name, true);
}

CUresult cuGetErrorString(CUresult code, const char **text) {
    ENTER_ANY_TIME(cuGetErrorString, 6000);
    return describe(code, text, false);
}
