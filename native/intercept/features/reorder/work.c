#include "features/reorder/work.h"

#include <stdlib.h>

#include "base/map.h"
#include "features/reorder/captured.h"
#include "features/reorder/products.h"
#include "features/reorder/reorder.h"
#include "record/segment.h"
#include "record/trace.h"
#include "state/driver.h"

/* Nothing is mapped below the first, and no address has the bits above the second. */
static const word LOWEST_ADDRESS = 1 << 16, HIGHEST_ADDRESS = (word)1 << 57;
/* Where Linux maps memory, which a GPU may reach although its driver does not know of it. */
static const word LIKELY_FROM = (word)1 << 40, LIKELY_UNTIL = (word)1 << 48;

void work_clear(struct work *work) {
    work->list.task_count = work->list.span_count = work->resolved = 0;
    work->is_pending = false;
}

static struct apex_task *begin_task(struct work *work, uint32_t subject) {
    struct apex_task *task = &work->list.tasks[work->list.task_count++];
    *task = (struct apex_task){.first_span = work->list.span_count, .subject = subject};
    return task;
}

static void end_task(struct work *work, struct apex_task *task, enum apex_barrier barrier) {
    task->barrier = barrier;
    if (barrier)
        work->list.span_count = task->first_span;
    task->span_count = work->list.span_count - task->first_span;
    work->resolved += !barrier;
}

static bool add_span(struct work *work, struct extent extent, unsigned use) {
    if (work->list.span_count == work->span_room) {
        uint32_t room = work->span_room ? 2 * work->span_room : 1024;
        struct apex_span *spans =
            room > APEX_MAX_SPANS ? NULL : realloc(work->list.spans, room * sizeof *spans);
        if (!spans)
            return false;
        work->list.spans = spans;
        work->span_room = room;
    }
    work->list.spans[work->list.span_count++] = (struct apex_span){extent.start, extent.end, use};
    return true;
}

static struct extent tensor_at(word address, uint64_t position, const struct captured *captured) {
    if (position == NOW)
        return captured_tensor(captured, address);
    return has_tensors() ? buffer_at(TENSORS, address, position) : (struct extent){0};
}

/* Machine code has no types: a word is a pointer if it lies in a buffer, and else an integer. */
static enum apex_barrier add_arguments(struct work *work, const struct code *code,
                                       const word *packed, uint64_t position) {
    const struct apex_footprint_word *words = (void *)(code->footprint + 1);
    const struct captured *captured = position == NOW ? captured_with(code, packed) : NULL;
    uint64_t bases_left = code->footprint->bases, null_bases = code->footprint->nullable_bases;
    for (size_t i = 0; i < code->word_count; i++) {
        word value = packed[words[i].offset / sizeof(word)];
        if (value)
            null_bases &= ~words[i].bases;
        if (value < LOWEST_ADDRESS || value >= HIGHEST_ADDRESS)
            continue;
        struct extent allocation = buffer_at(ALLOCATIONS, value, position);
        if (!allocation.end && memory_at(value) != NO_MEMORY)
            return APEX_BARRIER_OTHER_MEMORY;
        if (!allocation.end && words[i].is_addend && value >= LIKELY_FROM && value < LIKELY_UNTIL)
            return APEX_BARRIER_NO_BUFFER;
        if (!allocation.end)
            continue;
        if (words[i].must_be_integer)
            return APEX_BARRIER_MIXED_POINTER;
        struct extent tensor = tensor_at(value, position, captured);
        if (!add_span(work, tensor.end ? tensor : allocation, words[i].use))
            return APEX_BARRIER_UNUSUAL_NODE;
        bases_left &= ~words[i].bases;
    }
    return bases_left & ~null_bases ? APEX_BARRIER_NO_BUFFER : APEX_BARRIER_NONE;
}

/* False for a node that no known matrix call made. */
static bool add_product(struct work *work, const struct launch *launch, word *packed) {
    const struct code *code = code_of(launch->function);
    const struct product *product =
        code && code_pack(code, launch, packed) ? product_with(code, packed) : NULL;
    if (!product)
        return false;
    struct apex_task *task = begin_task(work, code->subject);
    bool has_room = true;
    for (size_t i = 0; has_room && i < product->count; i++) {
        struct apex_span span = product->spans[i];
        has_room = add_span(work, (struct extent){span.start, span.end}, (unsigned)span.use);
    }
    end_task(work, task, has_room ? APEX_BARRIER_NONE : APEX_BARRIER_UNUSUAL_NODE);
    return true;
}

static void add_analysed(struct work *work, const struct launch *launch, word *packed,
                         uint64_t position) {
    const struct code *code = code_advance_analysis(launch->function);
    struct apex_task *task = begin_task(work, code ? code->subject : 0);
    enum apex_barrier barrier =
        code && code->stage == CODE_KNOWN ? code->barrier : APEX_BARRIER_NO_CODE;
    work->is_pending |= code && code->stage != CODE_KNOWN;
    if (!barrier)
        barrier = code_pack(code, launch, packed) ? add_arguments(work, code, packed, position)
                                                  : APEX_BARRIER_UNUSUAL_NODE;
    end_task(work, task, barrier);
}

void work_add_launch(struct work *work, const struct launch *launch, uint64_t position) {
    static word packed[MAX_PACKED_BYTES / sizeof(word)];
    spin_lock(&images_lock);
    if (position != NOW || !add_product(work, launch, packed))
        add_analysed(work, launch, packed, position);
    spin_unlock(&images_lock);
}

static struct apex_task *begin_named_task(struct work *work, const char *name) {
    lock();
    uint32_t subject = trace_name(name);
    unlock();
    return begin_task(work, subject);
}

static bool add_range(struct work *work, word start, size_t bytes, unsigned use) {
    return bytes <= excess(buffer_at(ALLOCATIONS, start, NOW).end, start) &&
           add_span(work, (struct extent){start, start + bytes}, use);
}

void work_add_transfer(struct work *work, const char *name, word target, word source,
                       size_t bytes) {
    struct apex_task *task = begin_named_task(work, name);
    bool is_resolved = !bytes || (add_range(work, target, bytes, APEX_WRITES) &&
                                  (!source || add_range(work, source, bytes, APEX_READS)));
    end_task(work, task, is_resolved ? APEX_BARRIER_NONE : APEX_BARRIER_OTHER_MEMORY);
}

void work_add_barrier(struct work *work, const char *name) {
    end_task(work, begin_named_task(work, name), APEX_BARRIER_UNUSUAL_NODE);
}

word work_hash(const struct work *work) {
    const struct apex_work *list = &work->list;
    word hash = hash_bytes(0, list->tasks, list->task_count * sizeof *list->tasks);
    return list->span_count ? hash_bytes(hash, list->spans, list->span_count * sizeof *list->spans)
                            : hash;
}

void work_count_launches(uint32_t examined, uint32_t resolved) {
    ADD(segment->counters.launches_examined, examined);
    ADD(segment->counters.launches_resolved, resolved);
}

bool plan_ask(struct plan *plan, const struct work *work, enum apex_message_kind kind) {
    const struct apex_work *list = &work->list;
    struct apex_work_counts counts = {list->task_count, list->span_count, list->order_count};
    struct iovec parts[] = {{&counts, sizeof counts},
                            {list->tasks, list->task_count * sizeof *list->tasks},
                            {list->spans, list->span_count * sizeof *list->spans},
                            {list->order, list->order_count * sizeof *list->order}};
    plan->question = message_send((struct apex_message){.kind = kind}, parts, COUNT_OF(parts));
    return plan->question.number;
}

void plan_note_refusal(void) {
    ADD(segment->counters.plans_refused, 1);
    reorder_report(APEX_BAD_PLAN);
}

bool plan_receive(struct plan *plan) {
    size_t bytes = 0;
    if (plan->head)
        return true;
    plan->head = message_answer(&plan->question, sizeof *plan->head, &bytes);
    if (plan->head) {
        plan->edges = (const struct apex_edge *)(plan->head + 1);
        plan->edge_count = (uint32_t)((bytes - sizeof *plan->head) / sizeof *plan->edges);
    }
    return plan->head;
}
