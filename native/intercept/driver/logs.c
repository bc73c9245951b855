#include "driver/logs.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/call.h"
#include "core/lock.h"
#include "core/options.h"
#include "driver/driver.h"

/* The driver keeps no more than this of its log. */
enum { LOG_BYTES = 25600, LOG_MESSAGES = 100 };

/* The program's messages, taken out before APEX's could push them from the driver's log. */
static struct excerpt {
    CUlogIterator end;
    char *text;
} excerpts[LOG_MESSAGES];
static size_t excerpt_count;
static CUlogIterator read_until, own_until;
static unsigned muted_threads;
static struct spinlock log_lock;
static __thread bool is_muted __attribute__((tls_model("initial-exec")));

static bool has_log(void) { return driver.cuLogsCurrent && driver.cuLogsDumpToMemory; }

static CUlogIterator log_end(void) {
    CUlogIterator end = read_until;
    driver.cuLogsCurrent(&end, 0);
    return end;
}

/* Needs log_lock. */
static void keep_new_messages(void) {
    static char text[LOG_BYTES];
    size_t size = sizeof text;
    if (muted_threads || log_end() == read_until ||
        driver.cuLogsDumpToMemory(&read_until, text, &size, 0) != CUDA_SUCCESS)
        return;
    struct excerpt *excerpt = &excerpts[excerpt_count++ % LOG_MESSAGES];
    free(excerpt->text);
    *excerpt = (struct excerpt){read_until, strndup(text, size)};
}

bool logs_can_be_muted(void) { return !options()->driver_logs_to_file; }

void logs_mute(void) {
    if (!has_log())
        return;
    spin_lock(&log_lock);
    keep_new_messages();
    muted_threads++;
    spin_unlock(&log_lock);
    is_muted = true;
}

void logs_unmute(void) {
    if (!has_log())
        return;
    is_muted = false;
    spin_lock(&log_lock);
    CUlogIterator end = log_end();
    if (end != read_until)
        own_until = read_until = end;
    muted_threads--;
    spin_unlock(&log_lock);
}

/* An excerpt ends wherever the program can have an iterator, so that a dump starts at one. */
int on_log_position(struct entry *entry, word *args) {
    if (!has_log())
        return call_real(entry, args);
    spin_lock(&log_lock);
    keep_new_messages();
    spin_unlock(&log_lock);
    return call_real(entry, args);
}

/* Needs log_lock. Writes the newest whole lines after `from` that fit, to end at `text + room`.
 * Returns where they start. */
static char *join_excerpts(CUlogIterator from, char *text, size_t room) {
    char *start = text + room;
    for (size_t i = excerpt_count; i-- > excess(excerpt_count, LOG_MESSAGES);) {
        const struct excerpt *excerpt = &excerpts[i % LOG_MESSAGES];
        if (excerpt->end <= from || !excerpt->text)
            break;
        const char *lines = excerpt->text, *end = lines + strlen(lines);
        while (end - lines > start - text) {
            lines += strcspn(lines, "\n");
            lines += lines < end;
        }
        start = memcpy(start - (end - lines), lines, (size_t)(end - lines));
        if (lines != excerpt->text)
            break;
    }
    return start;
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
    CUlogIterator *iterator = as_pointer(args[ARG_ITERATOR]), from = iterator ? *iterator : 0;
    size_t *size = is_file ? NULL : as_pointer(args[ARG_SIZE]);
    size_t room = size ? smaller(*size, LOG_BYTES) : LOG_BYTES;
    char *text = has_log() && PEEK(own_until) > from && room ? malloc(room) : NULL;
    if (!text)
        return on_log_position(entry, args);
    spin_lock(&log_lock);
    keep_new_messages();
    char *start = join_excerpts(from, text, room - 1);
    CUlogIterator end = read_until;
    spin_unlock(&log_lock);
    size_t length = (size_t)(text + room - 1 - start);
    text[room - 1] = 0;
    args[ARG_ITERATOR] = (word) & (CUlogIterator){end};
    int result = call_real(entry, args);
    if (result == CUDA_SUCCESS && iterator)
        *iterator = end;
    if (result == CUDA_SUCCESS && size)
        memcpy(as_pointer(args[ARG_TARGET]), start, (*size = length) + 1);
    else if (result == CUDA_SUCCESS)
        append_to_file(as_pointer(args[ARG_TARGET]), start, length);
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
    if (!is_muted)
        listener->function(listener->data, level, message, length);
}

int on_log_callback(struct entry *entry, word *args) {
    enum { ARG_FUNCTION, ARG_DATA };
    struct listener wanted = {.function = (CUlogsCallback)args[ARG_FUNCTION],
                              .data = as_pointer(args[ARG_DATA])};
    spin_lock(&log_lock);
    struct listener *listener = wanted.next = listeners;
    while (listener && (listener->function != wanted.function || listener->data != wanted.data))
        listener = listener->next;
    if (!listener && wanted.function && (listener = malloc(sizeof *listener))) {
        *listener = wanted;
        listeners = listener;
    }
    spin_unlock(&log_lock);
    if (listener) {
        args[ARG_FUNCTION] = (word)tell_listener;
        args[ARG_DATA] = (word)listener;
    }
    return call_real(entry, args);
}
