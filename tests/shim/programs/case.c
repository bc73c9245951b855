#include "case.h"

#include <glob.h>
#include <link.h>

enum { DEADLOCK_SECONDS = 60 };

char **arguments;

void check_equal(long long actual, long long expected, const char *text, const char *file,
                 int line) {
    if (actual == expected)
        return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", basename(file), line, text, actual, expected);
    _exit(1);
}

void *open_library(const char *name, int flags) {
    void *library = dlopen(name, RTLD_NOW | flags);
    if (!library)
        fprintf(stderr, "%s\n", dlerror());
    CHECK(library);
    return library;
}

pthread_t start_thread(void (*run)(void *), void *data) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, (void *(*)(void *))(void *)run, data));
    return thread;
}

void in_thread(void (*run)(void *), void *data) { OK(pthread_join(start_thread(run, data), NULL)); }

static _Atomic bool is_listing;

static int wait_in_listing(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)info, (void)size, (void)unused;
    for (is_listing = true; is_listing;)
        usleep(100);
    return 1;
}

static void list_libraries(void *unused) { dl_iterate_phdr(wait_in_listing, unused); }

void while_libraries_are_listed(void (*run)(void)) {
    pthread_t thread = start_thread(list_libraries, NULL);
    while (!is_listing)
        usleep(100);
    run();
    is_listing = false;
    OK(pthread_join(thread, NULL));
}

void wait_for_success(pid_t child) {
    int status;
    EQUAL(waitpid(child, &status, 0), child);
    OK(status);
}

static int find_threads(const char *prefix, pid_t *sleeper) {
    glob_t files;
    int count = 0;
    OK(glob("/proc/self/task/*/stat", 0, NULL, &files));
    for (size_t i = 0; i < files.gl_pathc; i++) {
        char name[32], state;
        pid_t thread;
        FILE *file = fopen(files.gl_pathv[i], "r");
        if (!file)
            continue;
        if (fscanf(file, "%d (%31[^)]) %c", &thread, name, &state) == 3 &&
            strncmp(name, prefix, strlen(prefix)) == 0) {
            count++;
            *sleeper = state == 'S' ? thread : *sleeper;
        }
        fclose(file);
    }
    globfree(&files);
    return count;
}

int count_threads(const char *prefix) { return find_threads(prefix, &(pid_t){0}); }

pid_t sleeping_thread(const char *prefix) {
    pid_t sleeper = 0;
    find_threads(prefix, &sleeper);
    return sleeper;
}

void meet_test(void) {
    puts("here");
    EQUAL(getchar(), '\n');
}

int main(int count, char **words) {
    char name[128];
    CHECK(count > 1);
    snprintf(name, sizeof name, "case_%s", words[1]);
    void (*run)(void) = dlsym(RTLD_DEFAULT, name);
    CHECK(run);
    arguments = words + 2;
    setlinebuf(stdout);
    alarm(getenv("DEADLOCK_SECONDS") ? atoi(getenv("DEADLOCK_SECONDS")) : DEADLOCK_SECONDS);
    run();
}
