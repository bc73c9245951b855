/* Sends damaged plans through the shim's mailbox to its checker. Whatever gets through must keep
 * every hazard in order, by a direct reading of the rules. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/lock.h"
#include "input.h"
#include "record/messages.h"
#include "record/segment.h"

enum { EXACT, SAFE, UNSAFE, UNDELIVERED, MALFORMED_WORK };
/* More tasks than a row of the checker's bits has in one word. */
enum { TASKS = 80, SPANS_A_TASK = 3, EDGES = TASKS * TASKS };

/* What messages.c needs of the rest of the shim. */
char segment_space[sizeof(struct apex_segment) + 2 * SEGMENT_ALIGNMENT];
uint64_t ticks_per_second;
__thread struct thread self;
const char *segment_path(void) { return "fuzz.apex"; }
bool segment_has_room(int file, size_t bytes) { return true; }
void spin_lock_slowly(struct spinlock *spinlock) { abort(); }

static struct apex_task tasks[TASKS];
static struct apex_span spans[TASKS * SPANS_A_TASK];
static struct apex_edge order[2 * TASKS], edges[APEX_MAX_EDGES];

static struct apex_work make_work(void) {
    struct apex_work work = {tasks, spans, order, 1 + below(one_in(4) ? TASKS : 8), 0, 0};
    for (uint32_t i = 0; i < work.task_count; i++) {
        tasks[i] = (struct apex_task){work.span_count, below(SPANS_A_TASK + 1), 0, 0};
        tasks[i].barrier = one_in(16);
        for (uint32_t j = 0; j < tasks[i].span_count; j++) {
            uint64_t start = one_in(16) ? any() : below(24), bytes = 1 + below(4);
            start = start + bytes < start ? -1 - bytes : start;
            spans[work.span_count++] = (struct apex_span){start, start + bytes, 1 + below(3)};
        }
        for (uint64_t waits = i ? 1 + below(2) - one_in(16) : 0; waits; waits--)
            order[work.order_count++] = (struct apex_edge){one_in(4) ? below(i) : i - 1, i};
    }
    return work;
}

static void damage_work(struct apex_work *work) {
    struct apex_task *task = &tasks[below(work->task_count)];
    struct apex_edge *edge = &order[below(2 * TASKS)];
    uint32_t *fields[] = {&task->first_span, &task->span_count, &edge->earlier, &edge->later};
    uint32_t *field = fields[below(4)];
    *field = any();
}

static int nearest_first(const void *first, const void *second) {
    const struct apex_edge *a = first, *b = second;
    if (a->later != b->later)
        return a->later < b->later ? -1 : 1;
    return (a->earlier < b->earlier) - (a->earlier > b->earlier);
}

static uint32_t damage_plan(uint32_t count, uint32_t task_count) {
    for (uint64_t changes = below(4); changes; changes--) {
        uint32_t place = below(count + 1);
        if (one_in(3) && place < count) {
            edges[place] = edges[--count];
            continue;
        }
        count += place == count;
        edges[place].later = one_in(16) ? any() : below(task_count + 1);
        edges[place].earlier = one_in(16) ? any() : below(edges[place].later + 1ULL);
    }
    if (!one_in(8))
        qsort(edges, count, sizeof *edges, nearest_first);
    return count;
}

/* Returns the edges as the shim gets them, in memory of exactly their size, or NULL. */
static void *deliver(size_t *bytes) {
    static struct {
        uint64_t checksum;
        struct apex_edge edges[EDGES];
    } answer;
    struct question question = {1, take_bytes(8), segment->answers_written++};
    memcpy(answer.edges, edges, *bytes += one_in(16) * below(sizeof *edges));
    answer.checksum = apex_checksum(question.nonce, answer.edges, *bytes);
    size_t size = sizeof answer.checksum + *bytes;
    bool is_changed = one_in(16), is_cut = one_in(16);
    if (is_changed) {
        uint8_t *byte = (uint8_t *)&answer + below(size);
        *byte ^= 1 + below(255);
    }
    size = is_cut ? below(size) : size;
    int file = open("fuzz.1.answer", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    assert(write(file, &answer, size) == (ssize_t)size && close(file) == 0);
    void *delivered = message_answer(&question, 0, bytes);
    assert(is_changed == !delivered || is_cut);
    return delivered;
}

static void close_over(bool before[TASKS][TASKS], const struct apex_edge *list, uint32_t count) {
    memset(before, 0, TASKS * TASKS);
    for (uint32_t i = 0; i < count; i++) {
        assert(list[i].earlier < list[i].later && list[i].later < TASKS);
        before[list[i].earlier][list[i].later] = true;
    }
    for (int via = 0; via < TASKS; via++)
        for (int a = 0; a < via; a++)
            for (int b = via + 1; before[a][via] && b < TASKS; b++)
                before[a][b] |= before[via][b];
}

static bool conflict(struct apex_task first, struct apex_task second) {
    bool found = first.barrier || second.barrier;
    for (uint32_t i = 0; i < first.span_count * second.span_count; i++) {
        struct apex_span a = spans[first.first_span + i / second.span_count];
        struct apex_span b = spans[second.first_span + i % second.span_count];
        found |= larger(a.start, b.start) < smaller(a.end, b.end) && (a.use | b.use) & APEX_WRITES;
    }
    return found;
}

static void check_is_safe(const struct apex_work *work, const struct apex_edge *plan,
                          uint32_t count) {
    static bool ordered[TASKS][TASKS], planned[TASKS][TASKS];
    close_over(ordered, work->order, work->order_count);
    close_over(planned, plan, count);
    for (uint32_t a = 0; a < TASKS; a++)
        for (uint32_t b = a + 1; b < TASKS; b++)
            assert(ordered[a][b] ? planned[a][b] || !conflict(tasks[a], tasks[b]) : !planned[a][b]);
}

static void run_target(void) {
    memset(order, 0, sizeof order);
    struct apex_work work = make_work();
    if (one_in(8))
        damage_work(&work);
    int planned = apex_plan(&work, edges);
    if (planned < 0) {
        assert(apex_check_plan(&work, edges, 0) == APEX_UNSAFE);
        reached[MALFORMED_WORK]++;
        return;
    }
    assert(apex_check_plan(&work, edges, planned) == APEX_EXACT);
    size_t bytes = damage_plan(planned, work.task_count) * sizeof *edges;
    struct apex_edge *plan = deliver(&bytes);
    uint32_t count = bytes / sizeof *plan;
    enum apex_fit fit = plan ? apex_check_plan(&work, plan, count) : APEX_UNSAFE;
    if (fit != APEX_UNSAFE)
        check_is_safe(&work, plan, count);
    reached[!plan ? UNDELIVERED : fit == APEX_EXACT ? EXACT : fit == APEX_SAFE ? SAFE : UNSAFE]++;
    free(plan);
}
