/* What APEX knows of each kernel handle, and which calls on it have succeeded. */
#pragma once

#include "base/base.h"

enum { TRACKED_ATTRIBUTES = 24, MAX_PARAMETERS = 1024 };

/* Attribute changes that may still be queued. */
struct changes {
    uint64_t last;
    int64_t safe_shared; /* a launch with no more shared memory is valid whichever have been made */
};

/* One kernel has several handles (a CUkernel, a CUfunction a context), and an attribute set
 * through one can show through another. So kernels of the same name share this. */
struct family {
    word state;        /* stands for all its attribute values, as of the queue's tail */
    uint64_t last_use; /* queue position of its newest launch or change */
    bool has_cluster_size;
    bool is_set_by_library_calls; /* queued matrix calls may change its attributes */
    struct changes changes;
    unsigned most_shared; /* the most dynamic shared memory that a queued launch can have */
    word setter;          /* the handle, function and device that `values` were set through */
    uint32_t known_values;
    int values[TRACKED_ATTRIBUTES];
};

struct parameters {
    uint32_t count, stored_bytes;
    bool is_function;      /* rather than a CUkernel */
    bool has_cluster_size; /* so not every grid is valid */
    uint32_t sizes[];
};

struct parameter_place {
    uint32_t offset, size;
};

struct kernel {
    struct family *family;
    struct parameters *parameters; /* NULL until it has been launched with the gate open */
    word recent_shape;
    uint32_t subject;
};

/* These need the lock, and what they return is good only while it is held. */

struct kernel *kernel_find(const void *handle);
/* A memory of calls that succeeded, by a hash of all that their success depends on. */
word kernels_recall(word key);
void kernels_remember(word key, word value);
/* Changes with every attribute, and is 0 during a change: a call's success says something about
 * a state only if this was the same before and after. */
uint64_t kernels_version(void);
void kernels_begin_change(void);
/* Whether no other change overlapped. */
bool kernels_end_change(void);
void kernels_note_queued_change(void);
void family_forget_values(struct family *family);
/* After a change through a handle of unknown name. */
void kernels_forget_attributes(void);
void kernels_forget(bool has_queued_work);

/* These ask the driver, so they must not have the lock. They do nothing during a capture. */

void kernel_learn_name(void *handle);
void kernel_learn_parameters(void *handle);

/* These only ask the driver. */

/* NULL if the handle is no kernel's. */
const char *kernel_name(void *handle, bool *is_function);
/* Returns how many parameters it has, or -1. */
int kernel_places(void *handle, struct parameter_place places[MAX_PARAMETERS], bool *is_function);
