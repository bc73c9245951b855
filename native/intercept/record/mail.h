/* Letters to the control plane, and its answers. Nothing here waits for it. */
#pragma once

#include <sys/uio.h>

#include "base/base.h"

enum { MAX_LETTER_PARTS = 4 };

struct question {
    uint32_t number; /* 0 until it is sent */
    uint64_t nonce, answers_seen;
};

bool mail_has_reader(void);
/* The question has no number if the letter could not be written. */
struct question mail_send(struct apex_letter letter, const struct iovec *parts, int count);
/* An answer with the right checksum and at least `least_bytes`, for the caller to free. NULL while
 * there is none. */
void *mail_answer(struct question *question, size_t least_bytes, size_t *bytes);
/* Whether an answer may still come soon. */
bool mail_is_expected(void);
