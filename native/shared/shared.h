/* What the shim and the control plane's cffi module both compile. Plain declarations only. */
#ifndef APEX_SHARED_H
#define APEX_SHARED_H

#include <stddef.h>

#include "hazards.h"
#include "layout.h"
#include "messages.h"
#include "pool_policy.h"

/* vocabulary.c. Names are stable, as reports store them. All return NULL when out of range. */
const char *apex_feature_name(unsigned feature);
const char *apex_reason_name(unsigned reason);
const char *apex_reason_text(unsigned reason);
/* Bit i: feature i is on unless disabled. */
unsigned apex_default_features(void);
/* The variables in which launchers name a rank or a job. The first one set counts; NULL ends. */
const char *const *apex_rank_variables(void);
const char *const *apex_job_variables(void);

/* clock.c */
uint64_t apex_ticks(void);
uint64_t apex_bucket_ticks(unsigned bucket);

/* folder.c. A segment is `<folder>/<run>-<pid>-<id>.apex`, where run is $APEX_RUN, or "0".
 * Its process holds an exclusive flock on it for life. `apex run` holds one on `<run>.run`,
 * which keeps its dead processes' files until it has read them. */

/* Writes `${APEX_DIR:-/dev/shm}/apex-<uid>`. Returns 0, or -1 if it does not fit. */
int apex_folder_path(char *path, size_t size);
/* Creates and opens that folder. Returns -1 with errno set, also if it is not the user's own. */
int apex_folder_open(void);
int apex_file_is_held(int file);
/* Removes the files of dead processes and runs. */
void apex_folder_clean(int folder);

/* grid_id.c. 0 only for a cubin or PTX that surely does not read %gridid. Safe on any contents. */
int apex_may_read_grid_id(const char *code, size_t size);

/* ring_reader.c. Copies up to `capacity` records of a segment's file from *cursor on, and advances
 * it. Records overwritten before they were read are added to *dropped. Returns how many, or -1 if
 * the file is too short. Safe on any contents. */
long apex_ring_read(int file, uint64_t *cursor, struct apex_record *records, size_t capacity,
                    uint64_t *dropped);
/* How many names are whole, or -1 if the file is too short. */
long apex_count_names(int file);

#endif
