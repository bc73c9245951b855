/* The error log: a line for each refusal, kept for dumps and given to one callback. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "call.h"

enum { KEPT_MESSAGES = 100, MESSAGE_BYTES = 96 };

static char messages[KEPT_MESSAGES][MESSAGE_BYTES];
static CUlogIterator message_count;
static CUlogsCallback callback;
static void *callback_data;

CUresult log_error(CUresult error) {
    if (error == CUDA_ERROR_NOT_READY || driver_phase != DRIVER_RUNNING)
        return error;
    char *message = messages[message_count++ % KEPT_MESSAGES];
    int length = snprintf(message, MESSAGE_BYTES, "Returning %d from %s", error, current_function);
    if (callback)
        callback(callback_data, CU_LOG_LEVEL_ERROR, message, (size_t)length);
    const char *file = getenv("CUDA_LOG_FILE");
    if (file && strcmp(file, "stdout") == 0)
        puts(message);
    return error;
}

CUresult cuLogsRegisterCallback(CUlogsCallback function, void *data, CUlogsCallbackHandle *handle) {
    ENTER_ANY_TIME(cuLogsRegisterCallback, 12090);
    REQUIRE_VALUE(function);
    callback = function;
    callback_data = data;
    if (handle)
        *handle = (CUlogsCallbackHandle)&callback;
    return CUDA_SUCCESS;
}

CUresult cuLogsCurrent(CUlogIterator *iterator, unsigned flags) {
    ENTER_ANY_TIME(cuLogsCurrent, 12090);
    REQUIRE_VALUE(iterator && !flags);
    *iterator = message_count;
    return CUDA_SUCCESS;
}

static CUresult dump(CUlogIterator *iterator, FILE *file) {
    CUlogIterator at = iterator ? *iterator : 0;
    if (message_count - at > KEPT_MESSAGES) {
        (void)fputs("Older messages were overwritten\n", file);
        at = message_count - KEPT_MESSAGES;
    }
    while (at < message_count)
        (void)fprintf(file, "%s\n", messages[at++ % KEPT_MESSAGES]);
    if (iterator)
        *iterator = at;
    return fclose(file) == 0 ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult cuLogsDumpToMemory(CUlogIterator *iterator, char *buffer, size_t *size, unsigned flags) {
    ENTER_ANY_TIME(cuLogsDumpToMemory, 12090);
    FILE *file = buffer && size && *size && !flags ? fmemopen(buffer, *size, "w+") : NULL;
    REQUIRE_VALUE(file);
    CUresult result = dump(iterator, file);
    *size = strlen(buffer);
    return result;
}

CUresult cuLogsDumpToFile(CUlogIterator *iterator, const char *path, unsigned flags) {
    ENTER_ANY_TIME(cuLogsDumpToFile, 12090);
    FILE *file = path && !flags ? fopen(path, "we") : NULL;
    REQUIRE_VALUE(file);
    return dump(iterator, file);
}
