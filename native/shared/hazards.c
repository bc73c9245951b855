#include "hazards.h"

#include <stdbool.h>
#include <stdlib.h>

enum { WORD_BITS = 64 };

/* For each task, a row with a bit for every task that finishes before it starts. */
struct ancestry {
    uint64_t *bits;
    size_t row_words;
};

static struct ancestry no_ancestry(uint32_t task_count) {
    size_t row_words = task_count / WORD_BITS + 1;
    return (struct ancestry){calloc(row_words * (task_count + 1), sizeof(uint64_t)), row_words};
}

static bool precedes(struct ancestry ancestry, struct apex_edge pair) {
    uint64_t bits = ancestry.bits[pair.later * ancestry.row_words + pair.earlier / WORD_BITS];
    return bits >> pair.earlier % WORD_BITS & 1;
}

static void inherit(struct ancestry ancestry, struct apex_edge edge) {
    uint64_t *row = ancestry.bits + edge.later * ancestry.row_words;
    for (size_t i = 0; i < ancestry.row_words; i++)
        row[i] |= ancestry.bits[edge.earlier * ancestry.row_words + i];
    row[edge.earlier / WORD_BITS] |= (uint64_t)1 << edge.earlier % WORD_BITS;
}

/* Has no bits if the edges are malformed. */
static struct ancestry ancestry_of(uint32_t task_count, const struct apex_edge *edges,
                                   uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        if (edges[i].earlier >= edges[i].later || edges[i].later >= task_count ||
            (i && edges[i].later < edges[i - 1].later))
            return (struct ancestry){0};
    struct ancestry ancestry = no_ancestry(task_count);
    for (uint32_t i = 0; ancestry.bits && i < count; i++)
        inherit(ancestry, edges[i]);
    return ancestry;
}

/* Has no bits if the work is malformed. */
static struct ancestry programs_order(const struct apex_work *work) {
    uint64_t spans_used = 0;
    for (uint32_t i = 0; i < work->task_count; i++) {
        if (work->tasks[i].first_span != spans_used)
            return (struct ancestry){0};
        spans_used += work->tasks[i].span_count;
    }
    if (work->task_count > APEX_MAX_TASKS || spans_used != work->span_count ||
        spans_used > APEX_MAX_SPANS)
        return (struct ancestry){0};
    return ancestry_of(work->task_count, work->order, work->order_count);
}

unsigned apex_hazards(const struct apex_work *work, uint32_t earlier, uint32_t later) {
    const struct apex_task *first = &work->tasks[earlier], *second = &work->tasks[later];
    if (first->barrier || second->barrier)
        return APEX_AT_BARRIER;
    unsigned hazards = 0;
    for (uint32_t i = 0; i < first->span_count; i++) {
        for (uint32_t j = 0; j < second->span_count; j++) {
            const struct apex_span *a = &work->spans[first->first_span + i];
            const struct apex_span *b = &work->spans[second->first_span + j];
            if (a->start >= b->end || b->start >= a->end)
                continue;
            hazards |= a->use & APEX_WRITES && b->use & APEX_READS ? APEX_READ_AFTER_WRITE : 0;
            hazards |= a->use & APEX_READS && b->use & APEX_WRITES ? APEX_WRITE_AFTER_READ : 0;
            hazards |= a->use & b->use & APEX_WRITES ? APEX_WRITE_AFTER_WRITE : 0;
        }
    }
    return hazards;
}

/* Adds what `planned` lacks. Taking the nearest task first leaves out every edge that others
 * imply. Returns how many, or -1 if there is no room. */
static int add_missing_edges(const struct apex_work *work, struct ancestry order,
                             struct ancestry planned, struct apex_edge *edges, int room) {
    int count = 0;
    for (uint32_t later = 1; later < work->task_count; later++) {
        for (uint32_t earlier = later; earlier-- > 0;) {
            struct apex_edge edge = {earlier, later};
            if (precedes(planned, edge) || !precedes(order, edge) ||
                !apex_hazards(work, earlier, later))
                continue;
            if (count == room)
                return -1;
            edges[count++] = edge;
            inherit(planned, edge);
        }
    }
    return count;
}

int apex_plan(const struct apex_work *work, struct apex_edge *edges) {
    struct ancestry order = programs_order(work);
    struct ancestry planned = order.bits ? no_ancestry(work->task_count) : order;
    int count = planned.bits ? add_missing_edges(work, order, planned, edges, APEX_MAX_EDGES) : -1;
    free(planned.bits);
    free(order.bits);
    return count;
}

enum apex_fit apex_check_plan(const struct apex_work *work, const struct apex_edge *edges,
                              uint32_t count) {
    struct ancestry order = programs_order(work);
    struct ancestry planned = order.bits ? ancestry_of(work->task_count, edges, count) : order;
    enum apex_fit fit = planned.bits ? APEX_EXACT : APEX_UNSAFE;
    for (uint32_t i = 0; fit != APEX_UNSAFE && i < count; i++) {
        bool is_out_of_turn =
            i && edges[i].later == edges[i - 1].later && edges[i].earlier >= edges[i - 1].earlier;
        if (is_out_of_turn || !precedes(order, edges[i]))
            fit = APEX_UNSAFE;
        else if (!apex_hazards(work, edges[i].earlier, edges[i].later))
            fit = APEX_SAFE;
    }
    if (fit != APEX_UNSAFE && add_missing_edges(work, order, planned, NULL, 0) < 0)
        fit = APEX_UNSAFE;
    free(planned.bits);
    free(order.bits);
    return fit;
}
