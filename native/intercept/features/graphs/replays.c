#include "features/graphs/replays.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "base/map.h"
#include "calls/call.h"
#include "calls/handlers.h"
#include "calls/launch.h"
#include "queue/gate.h"
#include "queue/queue.h"
#include "record/segment.h"
#include "record/trace.h"
#include "state/driver.h"

enum { MAX_PARTS = 64, MAX_KERNELS = MAX_PARTS * APEX_KERNELS_IN_PART };
/* The rest of the room for names is the kernels'. */
enum { MAX_LIST_BYTES = APEX_NAME_BYTES / 2 };

struct replay {
    CUcontext proven_in; /* where it has been launched inline, and may be queued */
    uint64_t last_use;
    bool has_others;
    uint32_t part_names[MAX_PARTS];
    size_t kernel_count;
    uint32_t kernel_names[];
};

static struct replay *captured; /* with room for MAX_KERNELS */
static struct map replays;      /* by graph, and by executable */

static size_t bytes_for(size_t kernel_count) {
    return sizeof(struct replay) + kernel_count * sizeof(uint32_t);
}

void replays_note_capture(void) {
    captured = captured ? captured : malloc(bytes_for(MAX_KERNELS));
    if (captured)
        *captured = (struct replay){0};
}

void replays_note_kernel(uint32_t subject) {
    if (captured && captured->kernel_count < MAX_KERNELS)
        captured->kernel_names[captured->kernel_count++] = subject;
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
    size_t bytes = bytes_for(replay->kernel_count);
    struct replay *copy = map_create_object(&replays, handle, bytes);
    if (copy)
        memcpy(copy, replay, bytes);
}

static size_t kernels_in_part(const struct replay *replay, size_t part) {
    return smaller(excess(replay->kernel_count, part * APEX_KERNELS_IN_PART), APEX_KERNELS_IN_PART);
}

static uint32_t name_list(const uint32_t *names, size_t count) {
    static char text[sizeof "replay" + APEX_KERNELS_IN_PART * sizeof " 8191"] = "replay";
    static size_t bytes_used;
    static uint32_t newest;
    size_t length = strlen("replay");
    for (size_t i = 0; i < count; i++)
        length += (size_t)snprintf(text + length, sizeof text - length, " %u", names[i]);
    uint32_t name = bytes_used < MAX_LIST_BYTES ? trace_name(text) : 0;
    bytes_used += name > newest ? length : 0;
    newest = (uint32_t)larger(newest, name);
    return name;
}

void replays_note_graph(CUgraph graph) {
    for (size_t part = 0; captured && kernels_in_part(captured, part); part++)
        captured->part_names[part] = name_list(captured->kernel_names + part * APEX_KERNELS_IN_PART,
                                               kernels_in_part(captured, part));
    remember((word)graph, captured);
}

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

/* A record for each kernel would overrun the ring whenever the host ran ahead of the GPU. */
static void record(const struct replay *replay, uint64_t time, uint64_t duration, uint8_t flags) {
    segment->counters.launches += replay->kernel_count;
    segment->counters.launches_replayed += replay->kernel_count;
    for (size_t i = 0; i < replay->kernel_count; i++)
        segment->names[replay->kernel_names[i]].launches++;
    for (size_t part = 0; kernels_in_part(replay, part); part++)
        trace_record((struct apex_record){.time = time,
                                          .duration = duration,
                                          .object = part,
                                          .amount = kernels_in_part(replay, part),
                                          .subject = replay->part_names[part],
                                          .kind = APEX_RECORD_REPLAY,
                                          .flags = flags});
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
        record(replay, call.start, excess(call.end, call.start), 0);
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
    record(replay, now, 0, APEX_FLAG_DEFERRED);
    payoff_note_queued(now);
    payoff_unlock_and_review(now);
    return CUDA_SUCCESS;
}
