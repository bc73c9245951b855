/* A test program is a list of named cases, and runs the one that its argument names.
 *
 * test_cases.py finds each CASE, runs it plain and under the shim with the variables that follow
 * its name, and expects success and the same output. A SCENE is run by a test of its own. */
#ifndef CASE_H
#define CASE_H

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SCENE(name) void case_##name(void)
#define CASE(name, ...) SCENE(name)
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define EQUAL(actual, expected)                                                                    \
    check_equal((long long)(actual), (long long)(expected), #actual, __FILE__, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), true)
#define OK(call) EQUAL(call, 0)

#ifdef __x86_64__
#define OLDEST_GLIBC "GLIBC_2.2.5"
#else
#define OLDEST_GLIBC "GLIBC_2.17"
#endif

/* What followed the case's name on the command line. */
extern char **arguments;

void check_equal(long long actual, long long expected, const char *text, const char *file,
                 int line);
void *open_library(const char *name, int flags);
pthread_t start_thread(void (*run)(void *), void *data);
void in_thread(void (*run)(void *), void *data);
/* Runs it while another thread waits in a callback of dl_iterate_phdr. */
void while_libraries_are_listed(void (*run)(void));
void wait_for_success(pid_t child);
/* How many threads have a name that starts so. */
int count_threads(const char *prefix);
/* One such thread that is asleep now, or 0. */
pid_t sleeping_thread(const char *prefix);
/* Tells the test that this point is reached, and waits for its answer. */
void meet_test(void);

#endif
