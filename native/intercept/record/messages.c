#include "record/messages.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/map.h"
#include "base/time.h"
#include "record/segment.h"

enum { MAX_ANSWER_BYTES = 1 << 20, PATIENCE_MICROSECONDS = 20000000 };

static struct spinlock sending;
static uint32_t messages_sent;
static uint64_t last_sent;

bool messages_have_reader(void) {
    uint64_t heartbeat = PEEK(segment->scheduler_heartbeat);
    return heartbeat && *segment_path() &&
           excess(ticks_now(), heartbeat) < APEX_SCHEDULER_SECONDS * ticks_per_second;
}

bool answer_is_expected(void) {
    return messages_have_reader() &&
           ticks_now() < PEEK(last_sent) + ticks_in_microseconds(PATIENCE_MICROSECONDS);
}

static bool name_file(char path[PATH_MAX], uint32_t number, const char *suffix) {
    int stem = (int)(strlen(segment_path()) - strlen(".apex"));
    return stem > 0 &&
           snprintf(path, PATH_MAX, "%.*s.%u.%s", stem, segment_path(), number, suffix) < PATH_MAX;
}

/* File calls set errno and are cancellation points, and a driver call is neither. */
struct caller {
    int error, cancel_state;
};

static struct caller shield_caller(void) {
    struct caller caller = {.error = errno};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &caller.cancel_state);
    return caller;
}

static void restore_caller(struct caller caller) {
    pthread_setcancelstate(caller.cancel_state, NULL);
    errno = caller.error;
}

static bool write_message(const char *path, const struct iovec *parts, int count) {
    size_t bytes = 0;
    for (int i = 0; i < count; i++)
        bytes += parts[i].iov_len;
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0)
        return false;
    bool is_whole = segment_has_room(file, bytes) && writev(file, parts, count) == (ssize_t)bytes;
    close(file);
    if (!is_whole)
        unlink(path);
    return is_whole;
}

struct question message_send(struct apex_message message, const struct iovec *parts, int count) {
    struct iovec all[1 + MAX_MESSAGE_PARTS] = {{&message, sizeof message}};
    memcpy(all + 1, parts, (size_t)count * sizeof *parts);
    struct caller caller = shield_caller();
    spin_lock(&sending);
    message.nonce = hash_add(ticks_now(), messages_sent);
    struct question question = {0, message.nonce, PEEK(segment->answers_written)};
    char path[PATH_MAX];
    if (name_file(path, messages_sent + 1, "ask") && write_message(path, all, count + 1)) {
        question.number = ++messages_sent;
        POKE(segment->messages_sent, messages_sent);
        POKE(last_sent, ticks_now());
    }
    spin_unlock(&sending);
    restore_caller(caller);
    return question;
}

static void *read_answer(int file, uint64_t nonce, size_t least_bytes, size_t *bytes) {
    struct stat status;
    uint64_t checksum;
    if (fstat(file, &status) != 0 || (size_t)status.st_size < sizeof checksum + least_bytes ||
        status.st_size > MAX_ANSWER_BYTES)
        return NULL;
    *bytes = (size_t)status.st_size - sizeof checksum;
    void *answer = malloc(*bytes);
    struct iovec parts[] = {{&checksum, sizeof checksum}, {answer, *bytes}};
    if (answer && readv(file, parts, COUNT_OF(parts)) == status.st_size &&
        checksum == apex_checksum(nonce, answer, *bytes))
        return answer;
    free(answer);
    return NULL;
}

void *message_answer(struct question *question, size_t least_bytes, size_t *bytes) {
    uint64_t answers = PEEK(segment->answers_written);
    char path[PATH_MAX];
    if (answers == question->answers_seen || !name_file(path, question->number, "answer"))
        return NULL;
    question->answers_seen = answers;
    struct caller caller = shield_caller();
    int file = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    void *answer = file < 0 ? NULL : read_answer(file, question->nonce, least_bytes, bytes);
    if (file >= 0)
        close(file);
    if (answer)
        unlink(path);
    restore_caller(caller);
    return answer;
}
