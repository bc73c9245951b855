#include "features/memory/l2_survey.h"

#include <string.h>

#include "base/lock.h"
#include "base/map.h"
#include "state/blocks.h"

/* A smaller one costs little to fetch again. */
enum { MIN_BYTES = 1 << 20 };

static void count_use(struct survey *survey, const struct block *block) {
    struct candidate *candidate = survey->candidates;
    while (candidate < survey->candidates + survey->count && candidate->address != block->address)
        candidate++;
    if (candidate == survey->candidates + MAX_CANDIDATES)
        return;
    if (candidate == survey->candidates + survey->count) {
        *candidate = (struct candidate){.address = block->address, .bytes = block->bytes};
        survey->count++;
    }
    candidate->launches += candidate->last_launch != survey->launches;
    candidate->last_launch = survey->launches;
}

/* Any aligned word may be a pointer, also inside a structure. A wrong guess only fails its
 * experiment.
 */
static void scan(struct survey *survey, const char *value, size_t bytes) {
    for (size_t offset = 0; value && offset + sizeof(word) <= bytes; offset += sizeof(word)) {
        word address;
        memcpy(&address, value + offset, sizeof address);
        const struct block *block = block_containing(address);
        if (block && block->state == BLOCK_LIVE && block->memory != MEMORY_SPILLED &&
            block->bytes >= MIN_BYTES && block->bytes <= survey->largest_bytes)
            count_use(survey, block);
    }
}

uint32_t launch_signature(const struct launch *launch) {
    const CUlaunchConfig *config = &launch->config;
    word blocks = (word)config->gridDimX * config->gridDimY * config->gridDimZ;
    return (uint32_t)hash_add(hash_add(0, (word)launch->function), blocks);
}

struct loop survey_loop(const struct survey *survey) {
    unsigned half = survey->launches / 2;
    const uint32_t *recent = survey->signatures + survey->launches - half;
    for (unsigned length = 1; 2 * length <= half; length++) {
        if (memcmp(recent, recent + length, (half - length) * sizeof *recent) != 0)
            continue;
        struct loop loop = {.launches = length};
        for (unsigned i = 0; i < length; i++)
            loop.signature += recent[i];
        return loop;
    }
    return (struct loop){0};
}

void survey_launch(struct survey *survey, const struct launch *launch) {
    survey->signatures[survey->launches++] = launch_signature(launch);
    lock();
    const struct kernel *kernel = kernel_find(launch->function);
    /* Known only once it has been launched, so a bad handle is never passed to the driver here. */
    if (kernel && !kernel->parameters) {
        unlock();
        kernel_learn_parameters(launch->function);
        lock();
        kernel = kernel_find(launch->function);
    }
    if (kernel && kernel->parameters && launch->parameters)
        for (uint32_t i = 0; i < kernel->parameters->count; i++)
            scan(survey, launch->parameters[i], kernel->parameters->sizes[i]);
    unlock();
}

const struct candidate *survey_winner(const struct survey *survey) {
    const struct candidate *best = NULL;
    for (const struct candidate *at = survey->candidates; at < survey->candidates + survey->count;
         at++)
        if (2 * at->launches > survey->launches &&
            (!best || at->launches * at->bytes > best->launches * best->bytes))
            best = at;
    return best;
}
