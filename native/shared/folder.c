#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "shared.h"

/* A file exists a moment before its creator locks it. */
enum { UNLOCKED_GRACE_SECONDS = 10 };
enum { OPEN_FLAGS = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC };

int apex_folder_path(char *path, size_t size) {
    const char *root = secure_getenv("APEX_DIR");
    int length = snprintf(path, size, "%s/apex-%u", root && *root ? root : "/dev/shm", geteuid());
    return length > 0 && (size_t)length < size ? 0 : -1;
}

int apex_folder_open(void) {
    char path[PATH_MAX];
    if (apex_folder_path(path, sizeof path) != 0) {
        errno = ENAMETOOLONG;
        return -1;
    }
    if (mkdir(path, S_IRWXU) != 0 && errno != EEXIST)
        return -1;
    int folder = open(path, OPEN_FLAGS | O_DIRECTORY);
    if (folder < 0)
        return -1;
    struct stat status;
    if (fstat(folder, &status) == 0 && status.st_uid == geteuid() &&
        !(status.st_mode & (S_IWGRP | S_IWOTH)))
        return folder;
    close(folder);
    errno = EPERM;
    return -1;
}

int apex_file_is_held(int file) {
    /* Any failure counts as held: a live file must never be taken for a dead one. */
    if (flock(file, LOCK_SH | LOCK_NB) != 0)
        return 1;
    flock(file, LOCK_UN);
    return 0;
}

static int is_in_use(int folder, const char *name, int grace_seconds) {
    int file = openat(folder, name, OPEN_FLAGS);
    if (file < 0)
        return errno != ENOENT;
    struct stat status;
    int in_use = fstat(file, &status) != 0 ||
                 (grace_seconds && time(NULL) - status.st_mtime < grace_seconds) ||
                 apex_file_is_held(file);
    close(file);
    return in_use;
}

/* The scheduler's files are named after their segment, and go with it. */
static int has_lost_its_segment(int folder, const char *name) {
    char segment[NAME_MAX + sizeof ".apex"];
    (void)snprintf(segment, sizeof segment, "%.*s.apex", (int)strcspn(name, "."), name);
    return faccessat(folder, segment, F_OK, 0) != 0 && errno == ENOENT;
}

static int is_dead(int folder, const char *name) {
    const char *suffix = strrchr(name, '.');
    if (!suffix)
        return 0;
    if (strcmp(suffix, ".run") == 0 || strcmp(suffix, ".new") == 0)
        return !is_in_use(folder, name, UNLOCKED_GRACE_SECONDS);
    if (strcmp(suffix, ".ask") == 0 || strcmp(suffix, ".answer") == 0 ||
        strcmp(suffix, ".schedule") == 0)
        return has_lost_its_segment(folder, name);
    /* A process that can have no segment leaves `<run>-<pid>-<id>.<errno>.unwatched` instead. */
    if ((strcmp(suffix, ".apex") != 0 && strcmp(suffix, ".unwatched") != 0) ||
        is_in_use(folder, name, 0))
        return 0;
    char run[NAME_MAX + sizeof ".run"];
    (void)snprintf(run, sizeof run, "%.*s.run", (int)strcspn(name, "-"), name);
    return !is_in_use(folder, run, 0);
}

void apex_folder_clean(int folder) {
    int listed = openat(folder, ".", OPEN_FLAGS | O_DIRECTORY);
    if (listed < 0)
        return;
    DIR *listing = fdopendir(listed);
    if (!listing) {
        close(listed);
        return;
    }
    /* The second pass finds what the first one's segments left. */
    for (int pass = 0; pass < 2; pass++, rewinddir(listing))
        for (const struct dirent *entry; (entry = readdir(listing));)
            if (is_dead(folder, entry->d_name))
                unlinkat(folder, entry->d_name, 0);
    closedir(listing);
}
