#include "state/log.h"

#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "base/options.h"
#include "state/driver.h"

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
static __thread bool is_muted;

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

void logs_keep_new(void) {
    if (!has_log())
        return;
    spin_lock(&log_lock);
    keep_new_messages();
    spin_unlock(&log_lock);
}

char *logs_text_since(CUlogIterator *iterator, size_t most_bytes) {
    size_t room = smaller(most_bytes, LOG_BYTES);
    char *text = has_log() && PEEK(own_until) > *iterator && room ? malloc(room) : NULL;
    if (!text)
        return NULL;
    spin_lock(&log_lock);
    keep_new_messages();
    text[room - 1] = 0;
    char *start = join_excerpts(*iterator, text, room - 1);
    *iterator = read_until;
    spin_unlock(&log_lock);
    return memmove(text, start, strlen(start) + 1);
}

bool logs_are_muted(void) { return is_muted; }
