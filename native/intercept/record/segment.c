#include "record/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/options.h"
#include "base/time.h"

/* NCCL and data loaders need shared memory more than APEX does. */
enum { SEGMENTS_TO_LEAVE_ROOM_FOR = 12 };
enum { SEGMENT_BYTES = sizeof(struct apex_segment) };

char segment_space[SEGMENT_BYTES + 2 * SEGMENT_ALIGNMENT];
/* The segment's file or, failing that, the marker. */
static char own_path[PATH_MAX + NAME_MAX];
static bool is_published;

const char *segment_path(void) { return is_published ? own_path : ""; }

/* This and the other steps of publishing return an errno value, or 0. */
static int check_room(int file, size_t bytes) {
    struct statvfs disk;
    struct rlimit file_size;
    /* Going past the file size limit would raise SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && file_size.rlim_cur < bytes)
        return EFBIG;
    if (fstatvfs(file, &disk) != 0)
        return errno;
    uint64_t segments_left = excess(disk.f_bavail * disk.f_frsize, bytes) / SEGMENT_BYTES;
    return disk.f_blocks && segments_left < SEGMENTS_TO_LEAVE_ROOM_FOR ? ENOSPC : 0;
}

bool segment_has_room(int file, size_t bytes) { return check_room(file, bytes) == 0; }

/* Replacing a mapping of the same size can fail only for lack of kernel memory, and then leaves
 * the old one in place. A raw call, as signal handlers make it and mmap is often interposed. */
static bool map_privately(void) {
    return syscall(SYS_mmap, segment, (size_t)SEGMENT_BYTES, (long)(PROT_READ | PROT_WRITE),
                   (long)(MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED), -1L, 0L) != -1;
}

bool segment_leave_file(const void *fault) {
    return (uintptr_t)fault - (uintptr_t)segment < SEGMENT_BYTES && map_privately();
}

static int map_file(int file) {
    const size_t bytes = SEGMENT_BYTES;
    int error = posix_fallocate(file, 0, SEGMENT_BYTES);
    if (error)
        return error;
    char *shared = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
    if (shared == MAP_FAILED)
        return errno;
    lock();
    memcpy(shared, segment, offsetof(struct apex_segment, names));
    /* A raw call, as the hook of UCX before 1.15 drops the fifth argument. */
    if (syscall(SYS_mremap, shared, bytes, bytes, (long)(MREMAP_MAYMOVE | MREMAP_FIXED), segment) ==
        -1) {
        error = errno;
        munmap(shared, bytes);
        map_privately();
    }
    unlock();
    return error;
}

static void make_name(char name[NAME_MAX], const char *suffix) {
    (void)snprintf(name, NAME_MAX, "%s-%d-%016" PRIx64 "%s", *options()->run ? options()->run : "0",
                   segment->identity.pid, segment->identity.id, suffix);
}

static void remember_path(const char *name) {
    char folder[PATH_MAX];
    if (apex_folder_path(folder, sizeof folder) == 0)
        (void)snprintf(own_path, sizeof own_path, "%s/%s", folder, name);
}

/* `map` maps the file, which keeps the lock, so the program may close every descriptor. */
static int create_file(int folder, const char *name, int (*map)(int file)) {
    char partial[NAME_MAX];
    (void)snprintf(partial, sizeof partial, "%016" PRIx64 ".new", segment->identity.id);
    int file = openat(folder, partial, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0)
        return errno;
    int error = flock(file, LOCK_EX | LOCK_NB) != 0 ? errno : map(file);
    if (!error && renameat(folder, partial, folder, name) != 0)
        error = errno;
    if (error)
        unlinkat(folder, partial, 0);
    else
        remember_path(name);
    close(file);
    return error;
}

static int publish_in(int folder) {
    char name[NAME_MAX];
    make_name(name, ".apex");
    int error = check_room(folder, SEGMENT_BYTES);
    return error ? error : create_file(folder, name, map_file);
}

/* A child that inherited the mapping would keep the lock after this process has ended. */
static int map_marker(int file) {
    void *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, file, 0);
    return page == MAP_FAILED || madvise(page, 1, MADV_DONTFORK) != 0 ? errno : 0;
}

/* An empty file, which takes no room, tells readers that this process is missing, and why. */
static void leave_marker(int folder, int error) {
    char suffix[sizeof ".-2147483648.unwatched"], name[NAME_MAX];
    (void)snprintf(suffix, sizeof suffix, ".%d.unwatched", error);
    make_name(name, suffix);
    if (create_file(folder, name, map_marker) == 0)
        return;
    /* This needs no descriptor. Without the lock, the process counts as one that has ended. */
    if (syscall(SYS_mknodat, (long)folder, name, (long)(S_IFREG | S_IRUSR | S_IWUSR), 0L) == 0)
        remember_path(name);
}

void segment_publish(void) {
    int folder = apex_folder_open();
    if (folder < 0)
        return;
    apex_folder_clean(folder);
    int error = publish_in(folder);
    is_published = !error;
    if (error)
        leave_marker(folder, error);
    close(folder);
}

COLD uint64_t segment_wake_readers(uint64_t now) {
    static uint64_t last_call;
    uint64_t pause = ticks_in_microseconds(APEX_PAUSE_MILLISECONDS * UINT64_C(1000));
    if (excess(now, last_call) > pause && is_published) {
        int saved_errno = errno;
        utimensat(AT_FDCWD, own_path, NULL, AT_SYMLINK_NOFOLLOW);
        errno = saved_errno;
    }
    segment->counters.last_call_ticks = last_call = now;
    return now + pause / 2;
}

void segment_at_exit(void) {
    if (*own_path && !*options()->run)
        unlink(own_path);
}

void segment_after_fork(void) {
    *own_path = 0;
    is_published = false;
    map_privately();
}
