/* Finds the loop that the launches run in, and the small buffer that most of them are given.
 * One thread at a time, without the lock. */
#pragma once

#include "queue/launches.h"

enum { MAX_CANDIDATES = 64, SHORTEST_SURVEY = 60, LONGEST_SURVEY = SHORTEST_SURVEY << 8 };

struct survey {
    size_t largest_bytes;
    unsigned launches, count;
    uint32_t signatures[LONGEST_SURVEY];
    struct candidate {
        CUdeviceptr address;
        size_t bytes;
        unsigned launches, last_launch;
    } candidates[MAX_CANDIDATES];
};

/* Equal for launches of the same kernel and size. */
uint32_t launch_signature(const struct launch *launch);
/* At most LONGEST_SURVEY times. */
void survey_launch(struct survey *survey, const struct launch *launch);

struct loop {
    unsigned launches;  /* 0 if there is none */
    uint32_t signature; /* the sum of theirs, so the same wherever it is entered */
};
/* The shortest that fills the later half of the survey, at least twice. */
struct loop survey_loop(const struct survey *survey);
/* Of those that more than half of the launches had, the one with the most bytes read. Or NULL. */
const struct candidate *survey_winner(const struct survey *survey);
