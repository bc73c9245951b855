#include "case.h"

#include <glob.h>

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

void wait_for_success(pid_t child) {
    int status;
    EQUAL(waitpid(child, &status, 0), child);
    OK(status);
}

int count_threads(const char *prefix) {
    glob_t files;
    int count = 0;
    OK(glob("/proc/self/task/*/comm", 0, NULL, &files));
    for (size_t i = 0; i < files.gl_pathc; i++) {
        char name[32];
        FILE *file = fopen(files.gl_pathv[i], "r");
        if (!file)
            continue;
        count += fgets(name, sizeof name, file) && strncmp(name, prefix, strlen(prefix)) == 0;
        fclose(file);
    }
    globfree(&files);
    return count;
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
