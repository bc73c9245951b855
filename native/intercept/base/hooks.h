/* All that the core knows of features. features.c passes each call on to the features that have a
 * hook for it, and `struct feature` there says what the hooks do. */
#pragma once

#include "base/base.h"

struct entry;
struct function;
struct image_bytes;
struct origin;
typedef int handler(struct entry *entry, word *args);

/* Launches that a feature has submitted in one go. */
struct submitted {
    uint64_t end; /* the position after them */
    uint32_t count;
};

/* How the last few milliseconds went. */
struct review {
    enum apex_reason bottleneck; /* APEX_ACTIVE if launches were */
    uint64_t ticks;
    bool has_long_runs; /* of launches between barriers */
};

enum queue_interest { NO_INTEREST, WORTH_TRYING, NEEDS_QUEUE };

/* These must not have the lock. */

void features_start(void);
/* Turns a feature off for good, with those that depend on it. If they queue work, it drains. */
void step_aside(enum apex_feature feature, enum apex_reason reason, const char *detail);
/* The same for every feature that this reason ends. */
void features_end_for(enum apex_reason reason, const char *detail);
/* Some code can call the driver unseen, or if `is_library` only cuBLAS. */
void features_note_bypass(bool is_library, const char *detail);
handler *features_wrap(enum apex_feature feature, const struct function *function);
void features_launch(void);
bool features_answer(const struct entry *entry, word first, word second, word third);
struct submitted features_submit(uint64_t head, uint64_t tail);
void features_submitter_idles(void);
void features_nested_call(const struct entry *entry);
enum queue_interest features_review(struct review review);
bool features_want_images(void);
void features_image_loaded(struct origin *origin, struct image_bytes bytes);
void features_unload(CUcontext context);
void features_allocated(size_t bytes, uint64_t now);
void features_tensor_changed(word address, int64_t bytes);
bool features_release_memory(CUdevice device, size_t bytes);

/* These need it. */

void features_report_verdict(enum apex_reason verdict);
void features_forget_kernels(void);
void features_context_gone(CUcontext context);
uint64_t features_memory_held(CUcontext context, CUdevice device);
