/* Turns launches into the address ranges that they touch, and asks the scheduler for a plan. */
#pragma once

#include "queue/launches.h"
#include "record/messages.h"

/* The owner provides `tasks` and `order`. */
struct work {
    struct apex_work list;
    uint32_t span_room;
    uint32_t resolved; /* tasks that are not barriers */
    bool is_pending;   /* a kernel's analysis has not come yet */
};

struct plan {
    struct question question;
    struct apex_plan_head *head; /* NULL until it has come */
    const struct apex_edge *edges;
    uint32_t edge_count;
};

void work_clear(struct work *work);
/* `position` is the launch's in the queue, or NOW for a node of a graph. */
void work_add_launch(struct work *work, const struct launch *launch, uint64_t position);
/* A memset has no source. With no bytes, it is a task that touches nothing. */
void work_add_transfer(struct work *work, const char *name, word target, word source, size_t bytes);
void work_add_barrier(struct work *work, const char *name);
/* Equal for work with the same order that has the same hazards for the same reason. */
word work_hash(const struct work *work);
void work_count_launches(uint32_t examined, uint32_t resolved);

/* False if the message could not be sent. */
bool plan_ask(struct plan *plan, const struct work *work, enum apex_message_kind kind);
/* Its edges are as yet unchecked. */
bool plan_receive(struct plan *plan);
/* It failed the check against the very work that it was made for. */
void plan_note_refusal(void);
