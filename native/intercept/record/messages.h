/* Messages to the control plane, and its answers. Nothing here waits for it. */
#pragma once

#include <sys/uio.h>

#include "base/base.h"

enum { MAX_MESSAGE_PARTS = 4 };

struct question {
    uint32_t number; /* 0 until it is sent */
    uint64_t nonce, answers_seen;
};

bool messages_have_reader(void);
/* The question has no number if the message could not be written. */
struct question message_send(struct apex_message message, const struct iovec *parts, int count);
/* An answer with the right checksum and at least `least_bytes`, for the caller to free. NULL while
 * there is none. */
void *message_answer(struct question *question, size_t least_bytes, size_t *bytes);
/* Whether an answer may still come soon. */
bool answer_is_expected(void);
