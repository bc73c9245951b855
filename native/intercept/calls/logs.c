/* The driver's log as the program sees it: without APEX's messages. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "calls/handlers.h"
#include "state/log.h"

int on_log_position(struct entry *entry, word *args) {
    logs_keep_new();
    return call_real(entry, args);
}

static void append_to_file(const char *path, const char *text, size_t size) {
    int saved_errno = errno;
    FILE *file = fopen(path, "ace");
    if (file) {
        (void)fwrite(text, 1, size, file);
        (void)fclose(file);
    }
    errno = saved_errno;
}

/* The driver checks the arguments by dumping nothing, and then the program's messages are added. */
int on_log_dump(struct entry *entry, word *args) {
    enum { ARG_ITERATOR, ARG_TARGET, ARG_SIZE };
    bool is_file = entry->function->signature[0] == 'f';
    CUlogIterator *iterator = as_pointer(args[ARG_ITERATOR]), end = iterator ? *iterator : 0;
    size_t *size = is_file ? NULL : as_pointer(args[ARG_SIZE]);
    char *text = logs_text_since(&end, size ? *size : SIZE_MAX);
    if (!text)
        return on_log_position(entry, args);
    args[ARG_ITERATOR] = (word) & (CUlogIterator){end};
    int result = call_real(entry, args);
    if (result == CUDA_SUCCESS && iterator)
        *iterator = end;
    if (result == CUDA_SUCCESS && size)
        memcpy(as_pointer(args[ARG_TARGET]), text, (*size = strlen(text)) + 1);
    else if (result == CUDA_SUCCESS)
        append_to_file(as_pointer(args[ARG_TARGET]), text, strlen(text));
    free(text);
    return result;
}

/* One for each function and data ever registered. A callback may still run as it is removed. */
static struct listener {
    CUlogsCallback function;
    void *data;
    struct listener *next;
} *listeners;

static void tell_listener(void *data, CUlogLevel level, char *message, size_t length) {
    const struct listener *listener = data;
    if (!logs_are_muted())
        listener->function(listener->data, level, message, length);
}

int on_log_callback(struct entry *entry, word *args) {
    enum { ARG_FUNCTION, ARG_DATA };
    struct listener wanted = {.function = (CUlogsCallback)args[ARG_FUNCTION],
                              .data = as_pointer(args[ARG_DATA])};
    lock();
    struct listener *listener = wanted.next = listeners;
    while (listener && (listener->function != wanted.function || listener->data != wanted.data))
        listener = listener->next;
    struct listener *added = !listener && wanted.function ? malloc(sizeof *added) : NULL;
    if (added) {
        *added = wanted;
        listener = listeners = added;
    }
    unlock();
    if (listener) {
        args[ARG_FUNCTION] = (word)tell_listener;
        args[ARG_DATA] = (word)listener;
    }
    return call_real(entry, args);
}
