/* Chains are found by the first few launches of the backlog. Each ends where another begins, or
 * where it would itself begin again, so that a loop needs few of them. */
#include "features/batch/batch.h"

#include <stdlib.h>

#include "base/map.h"
#include "base/time.h"
#include "calls/handlers.h"
#include "features/batch/chain.h"
#include "features/batch/grid_ids.h"
#include "record/segment.h"
#include "record/status.h"
#include "state/contexts.h"
#include "state/driver.h"

enum { PREFIX = 6, MIN_LENGTH = 12, SHORT_LENGTH = 24, LONG_LENGTH = MAX_CHAIN_LENGTH };
static const size_t MAX_LENGTHS[] = {LONG_LENGTH, SHORT_LENGTH};
/* The driver never gives back the 4 KB of device memory that a node takes. */
enum { MAX_NODES = 2048 };
enum { MAX_STARTS = 16384, SIGHTINGS_TO_TRY = 3, MISSES_TO_START_AGAIN = 100000 };

/* Building is paid for out of credit: a part of what repeated launches would have saved in a
 * graph, and of what they do save. In nanoseconds a launch. */
enum { BUILD_COST = 7000, CREDIT_FOR_MISS = 700, CREDIT_FOR_HIT = 500, MAX_CREDIT = 20000000 };
/* Batched kernels cannot be timed, so now and then a chain's worth runs singly. */
enum { MICROSECONDS_BETWEEN_PAUSES = 100000 };

struct start {
    CUcontext context;
    struct slot {
        struct chain *chain;
        void *launchers_data;
        word candidate; /* the hash of the sequence last seen from here */
        uint32_t sightings, next_try;
    } sizes[COUNT_OF(MAX_LENGTHS)];
};

struct backlog {
    uint64_t next, tail;
    size_t count;
    struct queued_launch *launches[LONG_LENGTH + PREFIX];
    uint64_t ends[LONG_LENGTH + PREFIX];
};

static struct spinlock cache_lock SUBMITTER_WRITES OWN_LINE;
static struct map starts SUBMITTER_WRITES;
static struct start *launching SUBMITTER_WRITES; /* its graph is on its way into the driver */
static size_t launches_to_skip SUBMITTER_WRITES, misses_when_full SUBMITTER_WRITES, node_count;
static uint64_t credit SUBMITTER_WRITES, next_pause;
static const struct chain_launcher *launcher;

void batch_use_launcher(const struct chain_launcher *chosen) { launcher = chosen; }

static bool destroy_if_in(word value, void *context) {
    struct start *start = as_pointer(value);
    /* Acquire: the launch is done with it. */
    if ((context && start->context != context) ||
        start == __atomic_load_n(&launching, __ATOMIC_ACQUIRE))
        return false;
    for (size_t i = 0; i < COUNT_OF(start->sizes); i++) {
        if (start->sizes[i].chain)
            node_count -= chain_length(start->sizes[i].chain);
        chain_destroy(start->sizes[i].chain);
        if (launcher)
            launcher->destroy(start->sizes[i].launchers_data);
    }
    free(start);
    return true;
}

/* It leaves one that is being launched. False if there were none anywhere. */
static bool drop_graphs(CUcontext context) {
    spin_lock(&cache_lock);
    bool had_graphs = node_count;
    map_remove_if(&starts, destroy_if_in, context);
    spin_unlock(&cache_lock);
    return had_graphs;
}

void batch_drop_graphs(CUcontext context) { drop_graphs(context); }

bool batch_release_memory(CUdevice device, size_t bytes) {
    (void)device, (void)bytes;
    CUcontext context = is_capturing() ? NULL : current_context();
    return context && drop_graphs(context);
}

/* Whether the backlog begins with that many launches that can be batched. */
static bool gather(struct backlog *backlog, size_t count) {
    while (backlog->count < count && backlog->next < backlog->tail) {
        struct operation *operation = queue_operation_at(backlog->next);
        if (operation->run && !operation->batch_key)
            break;
        backlog->next += operation->bytes;
        if (operation->run) {
            backlog->ends[backlog->count] = backlog->next;
            backlog->launches[backlog->count++] = (struct queued_launch *)operation;
        }
    }
    return backlog->count >= count;
}

/* A graph's launches run one after another, so it must not pass to a stream's successor. */
static word hash_of(struct queued_launch *const *launches, size_t count) {
    word hash = hash_add(streams_destroyed(), (word)launches[0]->stream << 16);
    for (size_t i = 0; i < count; i++)
        hash = hash_add(hash, launches[i]->operation.batch_key);
    return hash;
}

static size_t choose_length(const struct backlog *backlog, const struct start *own, size_t size) {
    for (size_t length = MAX_LENGTHS[size]; length >= larger(MIN_LENGTH, MAX_LENGTHS[size] / 4);
         length--) {
        const struct start *next =
            as_pointer(map_get(&starts, hash_of(backlog->launches + length, PREFIX)));
        if (next == own || (next && next->sizes[size].chain))
            return length;
    }
    return MAX_LENGTHS[size];
}

static void give_up(const char *step) { step_aside(APEX_BATCH, APEX_GRAPH_REFUSED, step); }

/* Asks about all of them, so that the answers come together. */
static bool check_kernels(struct queued_launch *const *launches, size_t count) {
    enum apex_reason obstacle = APEX_ACTIVE;
    for (size_t i = 0; i < count; i++) {
        enum apex_reason reason = grid_id_check_advance(
            launch_read(launches[i]->operation.entry, launches[i]->copy.args).function);
        obstacle = reason ? reason : obstacle;
    }
    if (!obstacle || !node_count) {
        lock();
        feature_report(APEX_BATCH, obstacle, "");
        unlock();
    }
    return !obstacle;
}

static void consider_building(struct backlog *backlog, struct start *start, size_t size) {
    struct slot *slot = &start->sizes[size];
    if (++slot->sightings < larger(SIGHTINGS_TO_TRY, slot->next_try) ||
        credit < MAX_LENGTHS[size] * BUILD_COST)
        return;
    /* Looking this far ahead is costly, so a start that leads nowhere is tried ever less often. */
    slot->next_try = slot->sightings + 1 + slot->sightings / 8;
    if (!gather(backlog, MAX_LENGTHS[size] + PREFIX))
        return;
    size_t length = choose_length(backlog, start, size);
    word sequence = hash_of(backlog->launches, length);
    if (sequence != slot->candidate) {
        slot->candidate = sequence;
        return;
    }
    if (!check_kernels(backlog->launches, length))
        return;
    credit -= length * BUILD_COST;
    slot->chain = chain_build(backlog->launches, length);
    if (slot->chain)
        node_count += length;
    else
        give_up("building");
}

static bool is_full(void) {
    return node_count + LONG_LENGTH > (launcher ? launcher->max_nodes : MAX_NODES);
}

static struct slot *find_chain(struct backlog *backlog) {
    if (misses_when_full > MISSES_TO_START_AGAIN || starts.count > MAX_STARTS) {
        map_remove_if(&starts, destroy_if_in, NULL);
        misses_when_full = 0;
    }
    word key = hash_of(backlog->launches, PREFIX);
    struct start *start = as_pointer(map_get(&starts, key));
    if (!start) {
        start = map_create_object(&starts, key, sizeof *start);
        if (start)
            start->context = backlog->launches[0]->operation.context;
        return NULL;
    }
    for (size_t size = 0; size < COUNT_OF(start->sizes); size++) {
        if (!start->sizes[size].chain && !is_full())
            consider_building(backlog, start, size);
        struct chain *chain = start->sizes[size].chain;
        if (chain && gather(backlog, chain_length(chain)) && chain_fits(chain, backlog->launches)) {
            POKE(launching, start);
            return &start->sizes[size];
        }
    }
    misses_when_full += is_full();
    credit = smaller(credit + CREDIT_FOR_MISS, MAX_CREDIT);
    return NULL;
}

static struct submitted launch_chain(struct slot *slot, const struct backlog *backlog) {
    size_t length = chain_length(slot->chain);
    uint64_t now = ticks_now();
    if (now > next_pause) {
        launches_to_skip = next_pause ? length - 1 : 0;
        next_pause = now + ticks_in_microseconds(MICROSECONDS_BETWEEN_PAUSES);
        return (struct submitted){0};
    }
    if (!(launcher ? launcher->launch(&slot->launchers_data, slot->chain, backlog->launches,
                                      backlog->ends)
                   : chain_launch(slot->chain, backlog->launches))) {
        give_up("launching");
        return (struct submitted){0};
    }
    credit = smaller(credit + length * CREDIT_FOR_HIT, MAX_CREDIT);
    ADD(segment->counters.launches_batched, length);
    return (struct submitted){backlog->ends[length - 1], (uint32_t)length};
}

struct submitted batch_submit(uint64_t head, uint64_t tail) {
    struct submitted batch = {0};
    if (launches_to_skip) {
        launches_to_skip--;
        return batch;
    }
    struct backlog backlog;
    backlog.next = head;
    backlog.tail = tail;
    backlog.count = 0;
    if (tail - head < MIN_LENGTH * sizeof(struct queued_launch) || self.holds_lock ||
        !gather(&backlog, MIN_LENGTH) || !spin_try_lock(&cache_lock))
        return batch;
    struct slot *slot = find_chain(&backlog);
    /* The launch may block. */
    spin_unlock(&cache_lock);
    if (slot)
        batch = launch_chain(slot, &backlog);
    __atomic_store_n(&launching, NULL, __ATOMIC_RELEASE);
    return batch;
}

/* Batched, launches can outrun what the driver takes singly. */
enum queue_interest batch_review(struct review review) {
    return review.has_long_runs ? WORTH_TRYING : NO_INTEREST;
}

/* A graph's kernels would not inherit a stream's cache policy or memory domain, and must not use a
 * texture or surface reference. */
static int end_batching(struct entry *entry, word *args) {
    if (!has_stepped_aside(APEX_BATCH))
        step_aside(APEX_BATCH, APEX_UNUSUAL_CALL,
                   entry->kind == CLASS_stream_attribute ? "a stream has attributes of its own"
                                                         : "the program binds texture references");
    return call_inner(APEX_BATCH, entry, args);
}

handler *batch_wrap(const struct function *function) {
    bool ends_it =
        function->kind == CLASS_stream_attribute || function->kind == CLASS_texture_binding;
    return ends_it ? end_batching : NULL;
}
