/* Finds the small buffer that most launches are given. One thread at a time, without the lock. */
#ifndef APEX_SURVEY_H
#define APEX_SURVEY_H

#include "driver/launch.h"

enum { MAX_CANDIDATES = 64 };

struct survey {
    size_t largest_bytes;
    unsigned launches, count;
    struct candidate {
        CUdeviceptr address;
        size_t bytes;
        unsigned launches, last_launch;
    } candidates[MAX_CANDIDATES];
};

void survey_launch(struct survey *survey, const struct launch *launch);
/* NULL unless more than half of the launches had one. */
const struct candidate *survey_winner(const struct survey *survey);

#endif
