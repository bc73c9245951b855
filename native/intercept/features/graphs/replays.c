#include "features/graphs/replays.h"

#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "base/map.h"
#include "calls/call.h"
#include "calls/handlers.h"
#include "calls/launch.h"
#include "queue/gate.h"
#include "queue/queue.h"
#include "record/trace.h"
#include "state/driver.h"

enum { MAX_KERNELS = APEX_RING_RECORDS };

struct held_kernel {
    uint32_t subject, blocks;
};

struct replay {
    CUcontext proven_in; /* where it has been launched inline, and may be queued */
    uint64_t last_use;
    bool has_others;
    size_t kernel_count;
    struct held_kernel kernels[];
};

static struct replay *captured; /* with room for MAX_KERNELS */
static struct map replays;      /* by graph, and by executable */

void replays_note_capture(void) {
    captured =
        captured ? captured : malloc(sizeof *captured + MAX_KERNELS * sizeof *captured->kernels);
    if (captured)
        *captured = (struct replay){0};
}

void replays_note_kernel(uint32_t subject, word blocks) {
    if (captured && captured->kernel_count < MAX_KERNELS)
        captured->kernels[captured->kernel_count++] =
            (struct held_kernel){subject, (uint32_t)blocks};
}

void replays_note_other(void) {
    if (captured)
        captured->has_others = true;
}

/* A NULL `replay` says that the handle is not the agent's. */
static void remember(word handle, const struct replay *replay) {
    free(as_pointer(map_remove(&replays, handle)));
    if (!replay || !handle)
        return;
    size_t bytes = sizeof *replay + replay->kernel_count * sizeof *replay->kernels;
    struct replay *copy = map_create_object(&replays, handle, bytes);
    if (copy)
        memcpy(copy, replay, bytes);
}

void replays_note_graph(CUgraph graph) { remember((word)graph, captured); }

static struct replay *replay_of(word handle) { return as_pointer(map_get(&replays, handle)); }

bool is_replay(word executable) {
    lock();
    bool is_known = replay_of(executable);
    unlock();
    return is_known;
}

int replay_instantiate(struct entry *entry, word *args) {
    int result =
        is_replay(args[1]) ? on_graph_kernel(entry, args) : call_inner(APEX_GRAPHS, entry, args);
    lock();
    if (result == CUDA_SUCCESS)
        remember(*(word *)as_pointer(args[0]), replay_of(args[1]));
    unlock();
    return result;
}

int replay_destroy(struct entry *entry, word *args) {
    lock();
    uint64_t position = replay_of(args[0]) ? replay_of(args[0])->last_use : 0;
    remember(args[0], NULL);
    unlock();
    queue_wait(position);
    return call_inner(APEX_GRAPHS, entry, args);
}

static void record(const struct replay *replay, CUstream stream, uint64_t time, uint64_t duration) {
    for (size_t i = 0; i < replay->kernel_count; i++)
        trace_replayed((struct apex_record){.time = time,
                                            .duration = i ? 0 : duration,
                                            .object = (word)stream,
                                            .amount = replay->kernels[i].blocks,
                                            .subject = replay->kernels[i].subject,
                                            .flags = i ? 0 : APEX_FLAG_BEGINS_REPLAY});
}

static int launch_inline(struct entry *entry, const word *args, struct target target) {
    struct call call = call_graph_inline(entry, args);
    if (call.result != CUDA_SUCCESS)
        return call.result;
    stream_learn(target);
    lock();
    struct replay *replay = replay_of(args[0]);
    if (replay) {
        replay->proven_in = replay->has_others ? NULL : target.context;
        record(replay, target.stream, call.start, excess(call.end, call.start));
    }
    payoff_note_inline(&call, target.stream);
    payoff_unlock_and_review(call.end);
    return CUDA_SUCCESS;
}

int replay_launch(struct entry *entry, word *args) {
    struct target target = {current_context(), stream_of(entry, args)};
    uint64_t now = ticks_now();
    lock();
    struct replay *replay = replay_of(args[0]);
    bool may_queue = replay && !gate_reason_for(target) && replay->proven_in == target.context;
    uint64_t position = may_queue ? queue_call(entry, args, &target) : 0;
    if (!position) {
        unlock();
        return launch_inline(entry, args, target);
    }
    replay->last_use = position;
    record(replay, target.stream, now, 0);
    payoff_note_queued(now);
    payoff_unlock_and_review(now);
    return CUDA_SUCCESS;
}
