#include "features/reorder/branches.h"

#include <stdlib.h>

#include "base/map.h"
#include "features/batch/chain.h"
#include "features/reorder/reorder.h"
#include "features/reorder/timing.h"
#include "record/segment.h"

enum { MAX_STRUCTURES = 16, MAX_REMEMBERED = 1024, MAX_NODES = 32768 };

struct structure {
    struct plan plan;
    word asked_with; /* the hash of the work that the plan was made for */
    struct comparison comparison;
    struct chain *chain;
};

struct branches {
    struct map checked; /* from the hash of a batch's ranges to the structure that fitted them */
    size_t count;
    struct structure *structures[MAX_STRUCTURES];
};

static size_t node_count;

static void drop_graph(struct structure *structure) {
    if (structure->chain)
        ADD(node_count, -chain_length(structure->chain));
    chain_destroy(structure->chain);
    structure->chain = NULL;
    structure->comparison.outcome = PLAN_IS_SLOWER;
    comparison_free(&structure->comparison);
}

static void destroy_branches(void *data) {
    struct branches *branches = data;
    if (!branches)
        return;
    for (size_t i = 0; i < branches->count; i++) {
        drop_graph(branches->structures[i]);
        free(branches->structures[i]->plan.head);
        free(branches->structures[i]);
    }
    map_clear(&branches->checked);
    free(branches);
}

/* One thread submits at a time, so one list serves. */
static const struct work *describe(struct queued_launch *const *launches, const uint64_t *ends,
                                   size_t count) {
    static struct apex_task tasks[MAX_CHAIN_LENGTH];
    static struct apex_edge order[MAX_CHAIN_LENGTH];
    static struct work work = {.list = {.tasks = tasks, .order = order}};
    work_clear(&work);
    for (uint32_t i = 0; i < count; i++) {
        struct launch launch = launch_read(launches[i]->operation.entry, launches[i]->copy.args);
        work_add_launch(&work, &launch, ends[i]);
        order[i] = (struct apex_edge){i, i + 1};
    }
    work.list.order_count = (uint32_t)count - 1;
    return &work;
}

static void await_answer(void) {
    if (answer_is_expected())
        reorder_keep_queueing();
    reorder_report(messages_have_reader() ? APEX_ANALYSING : APEX_NO_SCHEDULER);
}

static void ask(struct branches *branches, const struct work *work, word hash) {
    if (branches->count == MAX_STRUCTURES || !messages_have_reader())
        return;
    struct structure *structure = calloc(1, sizeof *structure);
    if (structure && plan_ask(&structure->plan, work, APEX_MESSAGE_BATCH)) {
        structure->asked_with = hash;
        branches->structures[branches->count++] = structure;
    } else {
        free(structure);
    }
}

/* The structure whose edges are just those that these arguments need, or NULL. */
static struct structure *find_structure(struct branches *branches, const struct work *work) {
    word hash = work_hash(work);
    struct structure *structure = as_pointer(map_get(&branches->checked, hash));
    if (structure)
        return structure;
    for (size_t i = 0; i < branches->count; i++) {
        structure = branches->structures[i];
        /* Only the newest can be unanswered, and it may be this very structure. */
        if (!plan_receive(&structure->plan)) {
            await_answer();
            return NULL;
        }
        if (apex_check_plan(&work->list, structure->plan.edges, structure->plan.edge_count) ==
            APEX_EXACT) {
            if (branches->checked.count == MAX_REMEMBERED)
                map_clear(&branches->checked);
            map_put(&branches->checked, hash, (word)structure);
            return structure;
        }
        if (structure->asked_with == hash) {
            plan_note_refusal();
            structure->asked_with = 0;
        }
    }
    ask(branches, work, hash);
    return NULL;
}

static bool ensure_graph(struct structure *structure, struct queued_launch *const *launches,
                         size_t count) {
    if (!structure->plan.head->is_worth_trying) {
        reorder_report(APEX_NO_BRANCHES);
    } else if (structure->comparison.outcome == PLAN_IS_SLOWER) {
        drop_graph(structure);
    } else if (!structure->chain && PEEK(node_count) < MAX_NODES) {
        structure->chain = chain_build_branched(launches, count, structure->plan.edges,
                                                structure->plan.edge_count);
        if (structure->chain)
            ADD(node_count, count);
        else
            drop_graph(structure);
    }
    return structure->chain;
}

static bool launch_branches(void **branches, struct chain *chain,
                            struct queued_launch *const *launches, const uint64_t *ends) {
    if (!reorder_is_on())
        return chain_launch(chain, launches);
    size_t count = chain_length(chain);
    const struct work *work = describe(launches, ends, count);
    if (work->is_pending) {
        await_answer();
        return chain_launch(chain, launches);
    }
    work_count_launches((uint32_t)count, work->resolved);
    if (!*branches)
        *branches = calloc(1, sizeof(struct branches));
    struct structure *structure = *branches ? find_structure(*branches, work) : NULL;
    if (!structure || !ensure_graph(structure, launches, count))
        return chain_launch(chain, launches);
    reorder_keep_queueing();
    CUstream stream = launches[0]->stream;
    bool is_branched = comparison_before(&structure->comparison, &structure->plan, stream);
    if (is_branched && !chain_launch(structure->chain, launches)) {
        is_branched = structure->comparison.is_timing = false;
        drop_graph(structure);
    }
    bool has_launched = is_branched || chain_launch(chain, launches);
    comparison_after(&structure->comparison, stream);
    if (is_branched)
        ADD(segment->counters.launches_reordered, count);
    return has_launched;
}

const struct chain_launcher branches_launcher = {launch_branches, destroy_branches,
                                                 .max_nodes = 8192};
